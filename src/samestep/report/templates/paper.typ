#let paper = json("paper.json")
#set document(title: paper.title, date: none)
#set page(paper: "a4", margin: (x: 2.1cm, y: 2.2cm), numbering: "1")
#set text(font: "Libertinus Serif", size: 10.5pt, lang: "en")
#set par(justify: true)
#set heading(numbering: "1.1")
#show heading: set block(above: 1.4em, below: 0.8em)
#show figure: set block(above: 1.3em, below: 1.3em)
#show figure.caption: set text(size: 9pt)
#show figure.caption: set block(sticky: true)
#show figure.where(kind: table): set figure.caption(position: top)

#align(center)[
  #par(justify: false, text(size: 18pt, weight: "bold", paper.title))
  #text(fill: luma(90), paper.subtitle)
]
#pad(x: 1.2cm, y: 0.4cm)[*Abstract.* #paper.abstract]

// Long names may break after any of their characters, and so never leave the page.
#let breakable(field) = field.replace(regex("\S{28,}"), word => word.text.clusters().join("\u{200B}"))

#let set-table(item) = {
  let kinds = item.align.clusters()
  set text(size: 8.5pt)
  set par(justify: false)
  table(
    columns: kinds.len(),
    align: kinds.map(kind => if kind == "r" { right } else { left }),
    stroke: none,
    inset: (x: 4pt, y: 2.5pt),
    table.header(table.hline(stroke: 0.8pt), ..item.header.map(strong), table.hline(stroke: 0.4pt)),
    ..item.rows.flatten().map(breakable),
    table.hline(stroke: 0.8pt),
  )
}

#for item in paper.blocks {
  if item.kind == "heading" {
    heading(level: item.level, item.text)
  } else if item.kind == "paragraph" {
    par[#if item.lead != "" [#strong(item.lead) ]#item.text]
  } else if item.kind == "code" {
    block(breakable: item.text.len() > 1500, fill: luma(245), inset: 8pt, width: 100%, raw(item.text.trim(), block: true))
  } else if item.kind == "figure" {
    show figure.caption: set block(sticky: false)
    figure(image("figures/" + item.name + ".svg"), caption: item.caption)
  } else {
    show figure: set block(breakable: item.rows.len() > 12)
    figure(set-table(item), kind: table, caption: item.caption)
  }
}
