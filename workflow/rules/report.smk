rule write_tables:
    input:
        records=lambda wildcards: pipeline.records(checkpoints.choose_gaps),
        prepared=ancient(pipeline.prepared),
    output:
        stamp=pipeline.stamp,
        cells=report("results/cells.csv", category="Tables"),
        comparisons=report("results/comparisons.csv", category="Tables"),
        devices=report("results/devices.csv", category="Tables"),
        causes=report("results/causes.csv", category="Tables"),
        gaps=report("results/gaps.csv", category="Tables"),
        operators=report("results/operators.csv", category="Tables"),
        quality=report("results/quality.csv", category="Tables"),
        claims=report("results/claims.csv", category="Tables"),
        curves="results/curves.csv",
        samples="results/samples.csv",
        manifest=report("results/manifest.json", category="Tables"),
    log:
        "results/logs/tables.log",
    localrule: True
    message:
        "Writing the tables"
    shell:
        '"$SAMESTEP_PYTHON" -m samestep.jobs tables {output.stamp:q} {log:q}'


rule write_report:
    input:
        tables=expand(
            "results/{name}.csv",
            name="cells comparisons devices causes gaps operators quality claims curves".split(),
        ),
        manifest="results/manifest.json",
    output:
        html=report("results/report.html", category="Paper"),
        pdf=report("results/report.pdf", category="Paper"),
        figures=report(directory("results/figures"), patterns=["{name}.png"], category="Figures"),
    log:
        "results/logs/report.log",
    localrule: True
    message:
        "Writing the report"
    shell:
        '"$SAMESTEP_PYTHON" -m samestep.jobs report {output.html:q} {log:q}'
