//! Draws the requests of each second of a rollout, on a pivoted master above one with static pods.

use std::fmt::Write;

use anyhow::Result;

use crate::cluster::Second;

const WIDTH: usize = 760;
/// Left and right of the bars.
const MARGIN: usize = 50;
const BARS_HEIGHT: usize = 80;
const PANEL_HEIGHT: usize = 140;
const SECONDS_TO_A_TICK: usize = 10;
const ANSWERED: &str = "#8fb4d9";
const FAILED: &str = "#c4341f";

/// Each panel has a title. All have the same scales.
pub(super) fn svg(panels: &[(&str, &[Second])]) -> Result<String> {
    let seconds = || panels.iter().flat_map(|(_, seconds)| *seconds);
    let tallest = seconds().map(|it| it.answered + it.failed).max().unwrap_or_default().max(1);
    let longest = panels.iter().map(|(_, seconds)| seconds.len()).max().unwrap_or_default().max(1);
    let x = |second| MARGIN + second * (WIDTH - 2 * MARGIN) / longest;
    let height = PANEL_HEIGHT * panels.len() + 30;

    let mut svg = format!(
        r##"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {height}" font-family="sans-serif" font-size="12" fill="#222">
<rect width="{WIDTH}" height="{height}" fill="#fff"/>
"##
    );
    for (index, (title, seconds)) in panels.iter().enumerate() {
        let (top, base) = (index * PANEL_HEIGHT + 35, index * PANEL_HEIGHT + 35 + BARS_HEIGHT);
        let failed: usize = seconds.iter().map(|it| it.failed).sum();
        let all = failed + seconds.iter().map(|it| it.answered).sum::<usize>();
        let title = format!("{title}: {failed} of {all} requests failed");
        text(&mut svg, (MARGIN, top - 10), r#"font-size="14" font-weight="bold""#, &title)?;
        text(&mut svg, (MARGIN - 6, top + 8), r#"text-anchor="end""#, &format!("{tallest}/s"))?;
        text(&mut svg, (MARGIN - 6, base), r#"text-anchor="end""#, "0")?;
        for (second, count) in seconds.iter().enumerate() {
            let (left, width, mut y) = (x(second), x(second + 1) - x(second), base);
            for (count, colour) in [(count.answered, ANSWERED), (count.failed, FAILED)] {
                // Rounded up, so that one failure shows.
                let height = (count * BARS_HEIGHT).div_ceil(tallest);
                y -= height;
                if height > 0 {
                    let size = format!(r#"width="{width}" height="{height}""#);
                    writeln!(svg, r#"<rect x="{left}" y="{y}" {size} fill="{colour}"/>"#)?;
                }
            }
        }
        for second in (0..=longest).step_by(SECONDS_TO_A_TICK) {
            let label = format!("{second} s");
            text(&mut svg, (x(second), base + 15), r#"text-anchor="middle""#, &label)?;
        }
    }
    let y = height - 10;
    text(&mut svg, (MARGIN, y), "", "From the change until the new apiserver serves alone")?;
    for (x, colour, label) in [(550, ANSWERED, "answered"), (650, FAILED, "failed")] {
        writeln!(svg, r#"<rect x="{x}" y="{}" width="10" height="10" fill="{colour}"/>"#, y - 9)?;
        text(&mut svg, (x + 15, y), "", label)?;
    }
    Ok(svg + "</svg>\n")
}

fn text(svg: &mut String, (x, y): (usize, usize), style: &str, text: &str) -> std::fmt::Result {
    writeln!(svg, r#"<text x="{x}" y="{y}" {style}>{text}</text>"#)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_failure_among_many_requests_is_drawn_and_counted() {
        let svg = svg(&[("Static", &[Second { answered: 999, failed: 1 }])]).unwrap();
        assert!(svg.contains("Static: 1 of 1000 requests failed"), "{svg}");
        assert!(svg.contains(&format!(r#"height="1" fill="{FAILED}""#)), "{svg}");
    }
}
