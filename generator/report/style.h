#ifndef KILN_GENERATOR_REPORT_STYLE_H_
#define KILN_GENERATOR_REPORT_STYLE_H_

#include <string_view>

namespace kiln {

// The report's CSS. The source of a schedule and the kind of a tensor are
// classes, which give a colour.
inline constexpr std::string_view kReportStyle = R"(
:root { color-scheme: light dark; --faint: #8883; --soft: #80868f; --mono: ui-monospace, monospace }
body { font: 14px/1.5 system-ui, sans-serif; max-width: 1280px; min-width: 900px; margin: 1.5em auto; padding: 0 1.5em }
h1 { font-size: 14px; margin: 0; color: var(--soft) }
h2 { font-size: 26px; margin: 0 0 .4em; overflow-wrap: anywhere }
h2 small, .note { color: var(--soft); font-weight: normal }
h2 small { font-size: 16px }
h3 { font-size: 15px; margin: 1.3em 0 .3em }
section { margin-bottom: 4em }
p { margin: .4em 0 }
table { border-collapse: collapse; margin: .6em 0 2em }
td, th { text-align: left; padding: .15em 2.5em .15em 0 }
code, pre { font: 12px/1.5 var(--mono); overflow-wrap: anywhere }
pre { overflow: auto; max-height: 32em; background: #8881; margin: .4em 0; padding: .6em; border-radius: 4px }
summary { cursor: pointer }

.cards, .pair { display: flex; gap: 12px }
.cards > div { flex: 1; padding: .6em 1em; border: 1px solid var(--faint); border-radius: 6px; color: var(--soft) }
.cards b { display: block; font-size: 22px; color: CanvasText }
.pair > div { flex: 0 1 50% }
.split { display: flex; height: 8px; margin: 12px 0 6px; gap: 2px }
.split i, .bar i, .stages span, .key::before { background: currentColor; border-radius: 2px }
.key { margin-right: 1em; white-space: nowrap }
.key::before { content: ""; display: inline-block; width: 10px; height: 10px; margin-right: 4px }

.row { display: flex; align-items: center; gap: 0 10px; height: 24px; font-size: 13px; color: inherit; text-decoration: none; font-variant-numeric: tabular-nums }
.row > * { flex: none; white-space: nowrap; overflow: hidden; text-overflow: ellipsis }
a.row:hover, summary.row:hover, .task[open] > summary { background: #8882 }
.margin { width: var(--lanes) }
.number { width: 32px; text-align: right; color: var(--soft) }
.name { flex: 1; font: 12px var(--mono) }
.type { width: 170px; font: 12px var(--mono); color: var(--soft) }
.stages { width: 120px; display: flex; gap: 2px }
.stages span { flex: 0 1 9px; height: 10px }
.source { width: 68px } .kind { width: 70px } .place { width: 30% }
.bar { width: 110px } .bar i { display: block; height: 10px; min-width: 1px }
.amount, .share, .rate, .roof { text-align: right }
.amount { width: 80px } .share { width: 50px } .rate { width: 92px } .roof { width: 54px }
.slow { color: #e5484d; font-weight: bold }
.head { border-bottom: 1px solid var(--faint) }
.head:has(h3) { margin-top: 1.3em } .head > h3 { flex: 1; margin: 0 }
.head > span { font: bold 13px system-ui, sans-serif; color: inherit }
.body { position: relative; padding: .5em 0 1em calc(var(--lanes) + 40px); scroll-margin-top: 60px }
.below { position: absolute; top: 0; left: 0; height: 100% }

circle, text { fill: currentColor }
.chart { width: 100%; overflow: visible; font-size: 12px } .chart a:hover { stroke: CanvasText }
.end { text-anchor: end } .middle { text-anchor: middle }
.edge { fill: none; stroke: var(--soft); stroke-width: 1.5; vector-effect: non-scaling-stroke }
.grid { stroke: var(--faint) } .limit { stroke: var(--soft); stroke-width: 2 }
.dot { opacity: .6 } .block { fill: currentColor; fill-opacity: .35; stroke: currentColor }
.default { color: #d9730d } .record { color: #1f9d6b } .fixed { color: #3a7bd5 }
.extern, .copy, .input, .weights { color: var(--soft) }
circle.input, circle.weights { fill: Canvas; stroke: currentColor; stroke-width: 1.5 }
.product { color: #8560d9 } .reduction { color: #2aa6b8 } .map { color: #98a0b3 } .other { color: #c94f7c }
)";

}  // namespace kiln

#endif  // KILN_GENERATOR_REPORT_STYLE_H_
