//! One run through the proxy as an SVG: a flood, protection turned on in the midst of it, and then
//! a second flood.

use std::fmt::Write;

use tokio::time::Instant;

use crate::cases::{Bench, until};
use crate::oltp::{Oltp, Speed};

/// In seconds from the start of OLTP. The first second is left out as warm-up.
const FLOODS: [(u32, u32); 2] = [(6, 38), (44, 60)];
const ENABLED: u32 = 14;
const END: u32 = FLOODS[1].1;

const LEFT: f64 = 60.0;
const RIGHT: f64 = 800.0;
const TOP: f64 = 70.0;
const BOTTOM: f64 = 300.0;

pub async fn record(bench: &Bench<'_>) -> String {
    let Bench { db, mix, .. } = *bench;
    let proxy = db.proxy().start().await;
    let start = Instant::now();
    let oltp = Oltp::start(db, &proxy, mix, END);
    for (from, to) in FLOODS {
        until(start, from).await;
        let flood = bench.reports.flood(db, &proxy, usize::MAX).await;
        if (from..to).contains(&ENABLED) {
            until(start, ENABLED).await;
            proxy.wlm("wlm enable_protection").await;
        }
        until(start, to).await;
        flood.stop(db).await;
    }
    let transactions = oltp.finish().await;
    let seconds: Vec<_> = (1..END)
        .map(f64::from)
        .map(|at| (at + 0.5, transactions.during(at..at + 1.0)))
        .collect();
    let version = db.value("SELECT VERSION()").await;
    let caption = format!(
        "sysbench {}, {} threads; {} {}; {} cores",
        mix.oltp,
        mix.oltp_threads,
        db.flavor.name(),
        version.split('-').next().unwrap(),
        std::thread::available_parallelism().unwrap()
    );
    draw(&seconds, &caption, bench.reports.clients).unwrap()
}

fn draw(
    seconds: &[(f64, Speed)],
    caption: &str,
    reporters: usize,
) -> Result<String, std::fmt::Error> {
    let highest = seconds
        .iter()
        .map(|(_, speed)| speed.p99_ms)
        .fold(0.0, f64::max);
    let mut steps = (-2..).flat_map(|power| [1.0, 2.0, 5.0].map(|digit| digit * 10f64.powi(power)));
    let step = steps.find(|step| step * 6.0 >= highest).unwrap();
    let lines = (highest / step).ceil();
    let x = |second: f64| LEFT + (RIGHT - LEFT) * second / f64::from(END);
    let y = |ms: f64| BOTTOM - (BOTTOM - TOP) * ms / (lines * step);

    let mut svg = String::new();
    writeln!(
        svg,
        r##"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 870 340" font-family="sans-serif" font-size="13" fill="#444">"##
    )?;
    writeln!(svg, r#"<rect width="870" height="340" fill="white"/>"#)?;
    writeln!(
        svg,
        r#"<text x="{LEFT}" y="24" font-size="16" font-weight="bold">OLTP latency under a flood of reports</text>"#
    )?;
    writeln!(
        svg,
        r#"<text x="{RIGHT}" y="24" text-anchor="end" font-size="12">{caption}</text>"#
    )?;
    for (from, to) in FLOODS {
        let (from, to) = (x(from.into()), x(to.into()));
        writeln!(
            svg,
            r##"<rect x="{from:.0}" y="42" width="{:.0}" height="{}" fill="#fdf0e0"/>"##,
            to - from,
            BOTTOM - 42.0
        )?;
        writeln!(
            svg,
            r#"<text x="{:.0}" y="59">{reporters} reports</text>"#,
            from + 6.0
        )?;
    }
    for ms in (0..=lines as u32).map(|line| f64::from(line) * step) {
        writeln!(
            svg,
            r##"<path d="M{LEFT} {:.0}H{RIGHT}" stroke="#ddd"/>"##,
            y(ms)
        )?;
        writeln!(
            svg,
            r#"<text x="{}" y="{:.0}" text-anchor="end">{ms} ms</text>"#,
            LEFT - 6.0,
            y(ms) + 4.0
        )?;
    }
    for second in (0..=END).step_by(10) {
        writeln!(
            svg,
            r#"<text x="{:.0}" y="{}" text-anchor="middle">{second} s</text>"#,
            x(second.into()),
            BOTTOM + 20.0
        )?;
    }
    let enabled = x(ENABLED.into());
    writeln!(
        svg,
        r##"<path d="M{enabled:.0} 42V{BOTTOM}" stroke="#1a7f37" stroke-width="2" stroke-dasharray="5 3"/>"##
    )?;
    writeln!(
        svg,
        r##"<text x="{:.0}" y="59" fill="#1a7f37" font-family="monospace" font-weight="bold">wlm enable_protection</text>"##,
        enabled + 6.0
    )?;
    let p99: fn(&Speed) -> f64 = |speed| speed.p99_ms;
    for (name, colour, figure, nudge) in [
        ("p99", "#cf222e", p99, 0.0),
        ("median", "#0969da", |speed| speed.p50_ms, 6.0),
    ] {
        let points: Vec<_> = seconds
            .iter()
            .map(|(at, speed)| format!("{:.0},{:.1}", x(*at), y(figure(speed))))
            .collect();
        writeln!(
            svg,
            r#"<polyline points="{}" fill="none" stroke="{colour}" stroke-width="2" stroke-linejoin="round"/>"#,
            points.join(" ")
        )?;
        let last = y(figure(&seconds[seconds.len() - 1].1)) + nudge;
        writeln!(
            svg,
            r#"<text x="{}" y="{last:.0}" fill="{colour}">{name}</text>"#,
            RIGHT + 6.0
        )?;
    }
    Ok(svg + "</svg>\n")
}
