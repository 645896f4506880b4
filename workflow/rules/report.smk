rule write_tables:
    input:
        pipeline.records,
    output:
        stamp=pipeline.stamp,
        cells=report("results/cells.csv", category="Tables"),
        comparisons=report("results/comparisons.csv", category="Tables"),
        devices=report("results/devices.csv", category="Tables"),
        samples="results/samples.csv",
        manifest=report("results/manifest.json", category="Tables"),
    log:
        "results/logs/tables.log",
    localrule: True
    message:
        "Writing the tables"
    shell:
        "{pipeline.python:q} -m samestep.jobs tables {output.stamp:q} {log:q}"


rule write_report:
    input:
        cells="results/cells.csv",
        comparisons="results/comparisons.csv",
        devices="results/devices.csv",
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
        "{pipeline.python:q} -m samestep.jobs report {output.html:q} {log:q}"
