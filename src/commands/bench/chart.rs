//! Draws how long each runner takes to its first command, and to the end of the task.

use super::report::Report;
use super::stages::{Mode, STAGES};

const LABELS: f64 = 200.0;
const PANEL: f64 = 310.0;
/// The rest of a panel is for the figure.
const LONGEST_BAR: f64 = 230.0;
const ROW: f64 = 24.0;
const TOP: f64 = 44.0;

/// Medians of tasks that ran one after another. Emulation says nothing of speed, so it is left out.
pub fn draw(report: &Report) -> String {
    let rows: Vec<_> =
        report.stages.iter().filter(|it| it.mode == Mode::Sequential && !it.runner.contains("emulated")).collect();
    let (width, height) = (LABELS + 2.0 * PANEL, TOP + ROW * rows.len() as f64 + 34.0);
    let mut parts = vec![
        format!(
            r#"<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" font-family="sans-serif" font-size="13">"#
        ),
        r#"<rect width="100%" height="100%" fill="white"/>"#.into(),
    ];
    let text = |x: f64, y: f64, style: &str, text: &str| {
        format!(r#"<text x="{x:.0}" y="{y}" {style}>{}</text>"#, text.replace('&', "&amp;").replace('<', "&lt;"))
    };
    let top_of = |index: usize| TOP + ROW * index as f64;
    parts.extend(
        rows.iter()
            .enumerate()
            .map(|(index, it)| text(LABELS - 12.0, top_of(index) + 13.0, r#"text-anchor="end""#, &it.runner)),
    );
    for (left, stage, title) in
        [(LABELS, STAGES[1], "To the first command"), (LABELS + PANEL, STAGES[4], "Clone, install and test")]
    {
        let medians: Vec<_> =
            rows.iter().map(|row| row.stages.iter().find(|it| it.stage == stage).map(|it| it.times.p50_ms)).collect();
        let longest = medians.iter().flatten().copied().fold(f64::MIN_POSITIVE, f64::max);
        parts.push(text(left, TOP - 16.0, r#"font-weight="bold""#, title));
        for (index, ms) in medians.into_iter().enumerate().filter_map(|(index, ms)| Some((index, ms?))) {
            let (y, length) = (top_of(index), (ms / longest * LONGEST_BAR).max(1.0));
            let colour = if rows[index].is_stockade { "#1f6feb" } else { "#9aa4b0" };
            parts.push(format!(r#"<rect x="{left}" y="{y}" width="{length:.1}" height="17" fill="{colour}"/>"#));
            parts.push(text(left + length + 6.0, y + 13.0, "", &format!("{ms:.0} ms")));
        }
    }
    parts.push(text(
        12.0,
        height - 12.0,
        r##"font-size="11" fill="#57606a""##,
        &format!("Medians; Stockade from its warm pool. {}", report.host),
    ));
    parts.join("\n") + "\n</svg>\n"
}
