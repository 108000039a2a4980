//! The workloads. Protection's constants are not tuned to any of them.

pub const ROWS: u32 = 500_000;

pub struct Mix {
    pub name: &'static str,
    /// A sysbench test.
    pub oltp: &'static str,
    pub oltp_threads: u32,
    pub reporters: usize,
    /// Each client takes them in turn. `{rows}` is set so that one takes `report_seconds` on the
    /// idle server, and `{n}` is different each time.
    pub reports: &'static [&'static str],
    pub report_seconds: f64,
}

pub const MIXES: &[Mix] = &[
    Mix {
        name: "scans",
        oltp: "oltp_read_only",
        oltp_threads: 4,
        reporters: 32,
        reports: &[
            "SELECT COUNT(*) FROM sbtest1 WHERE id <= {rows} AND SHA2(REPEAT(c, 12), 512) LIKE 'a{n}%'",
        ],
        report_seconds: 1.0,
    },
    Mix {
        name: "writes",
        oltp: "oltp_read_write",
        oltp_threads: 6,
        reporters: 24,
        reports: &[
            "SELECT LEFT(c, 3), COUNT(*), MAX(SHA2(CONCAT(pad, {n}), 256)) FROM sbtest1 WHERE id <= {rows} GROUP BY 1",
            "SELECT id FROM sbtest1 WHERE id <= {rows} ORDER BY SHA2(CONCAT(c, c, pad, {n}), 256) LIMIT 10",
            "SELECT COUNT(DISTINCT k % 5000, CRC32(REVERSE(c)) % 7) FROM sbtest1 WHERE id <= {rows} AND k <> {n}",
        ],
        report_seconds: 0.4,
    },
    // The alias makes every report a pattern that the proxy has never seen.
    Mix {
        name: "adhoc",
        oltp: "oltp_point_select",
        oltp_threads: 8,
        reporters: 40,
        reports: &[
            "SELECT SUM(a.c < b.c) AS report{n} FROM sbtest1 a JOIN sbtest1 b ON b.id = a.k WHERE a.id <= {rows}",
        ],
        report_seconds: 0.3,
    },
];
