use std::io::Write;

use flate2::{Compression, write::GzEncoder};
use proptest::prelude::*;

use super::*;

const STEP: Duration = Duration::from_secs(300);
const HEADER: &str = "timestamp,workload,cpu,memory\n";
const CLEAN: &str = "timestamp,workload,cpu,memory
1704067200,api,0.25,536870912
1704067500,api,1.125,1073741824
1704067200,db,2,1024
";

fn parse(bytes: impl AsRef<[u8]>) -> Result<Trace, ParseError> {
    Trace::parse(bytes.as_ref(), STEP)
}

fn cpu(rows: &str) -> Vec<Vec<f32>> {
    let series = parse(format!("{HEADER}{rows}")).unwrap().series;
    series
        .iter()
        .map(|one| one.usage.iter().map(|usage| usage.cpu).collect())
        .collect()
}

fn gzip(text: &str) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(text.as_bytes()).unwrap();
    encoder.finish().unwrap()
}

#[test]
fn a_clean_file_gives_one_series_a_workload() {
    let series = |workload: &str, values: &[(f32, f32)]| Series {
        workload: workload.into(),
        usage: values
            .iter()
            .map(|&(cpu, memory)| Usage { cpu, memory })
            .collect(),
    };
    let expected = [
        series("api", &[(0.25, 536870912.0), (1.125, 1073741824.0)]),
        series("db", &[(2.0, 1024.0)]),
    ];
    assert_eq!(parse(CLEAN).unwrap().series, expected);
}

#[test]
fn files_as_people_save_them_read_like_the_clean_one() {
    let texts = [
        format!("\u{feff}{CLEAN}"),
        CLEAN.replace('\n', "\r\n"),
        CLEAN.replace('\n', "\r"),
        CLEAN.replace(',', "\t"),
        CLEAN.replace(',', " , "),
        CLEAN.replace(',', ";").replace('.', ","),
        CLEAN.replace('\n', "\n\n,,,\n"),
        CLEAN.replace("0.25", "250m").replace("536870912", "512Mi"),
        CLEAN.replace("1704067500", "2024-01-01T01:05:00+01:00"),
        CLEAN
            .replace("1704067200", "2024-01-01 00:00")
            .replace("1704067500", "2024-01-01 00:05"),
        CLEAN.trim_end().to_owned(),
        format!("Usage, January\n\n{CLEAN}"),
        format!("{CLEAN}{CLEAN}"),
        format!("{CLEAN}1704067500,db,,\n"),
        "Memory,Node,CPU,Workload,Timestamp\n1Ki,a,2,db,1704067200\n\
         1Gi,b,1.125,\"api\",1704067500\n512Mi,,.25,api,1704067200\n"
            .to_owned(),
    ];
    let clean = parse(CLEAN).unwrap();
    for text in texts {
        assert_eq!(parse(&text).unwrap(), clean, "{text}");
    }
    let utf16: Vec<u8> = format!("\u{feff}{CLEAN}")
        .encode_utf16()
        .flat_map(u16::to_le_bytes)
        .collect();
    assert_eq!(parse(utf16).unwrap(), clean);
    assert_eq!(parse(gzip(CLEAN)).unwrap(), clean);
}

#[test]
fn samples_within_a_step_are_averaged_and_gaps_filled_forward() {
    assert_eq!(
        cpu("0,a,1,1\n60,a,3,1\n900,a,5,1\n"),
        [[2.0, 2.0, 2.0, 5.0]]
    );
}

#[test]
fn a_gap_of_years_starts_a_new_series() {
    assert_eq!(cpu("0,a,1,1\n99999999999,a,2,1\n"), [[1.0], [2.0]]);
}

#[test]
fn bad_and_ambiguous_rows_are_refused_with_line_and_cause() {
    let cases = [
        ("0,a,lots,1", "cpu \"lots\""),
        ("0,a,-1,1", "cpu \"-1\""),
        ("0,a,NaN,1", "cpu \"NaN\""),
        ("0,a,1e30,1", "cpu \"1e30\""),
        ("0,a,,1", "cpu \"\""),
        ("0,a,1,512m", "memory \"512m\""),
        ("0,a,1,\"1,234\"", "decimals or thousands"),
        ("0,a,\"1,5\",1", "line 2 has a point"),
        ("0,a,1,5,1", "5 cells"),
        ("0,a,1", "3 cells"),
        ("0,,1,1", "needs a name"),
        ("0,a\0,1,1", "control characters"),
        ("01/02/2024,a,1,1", "RFC 3339"),
        ("1704067200000,a,1,1", "write seconds"),
        ("2024-01-01 00:00,a,1,1", "no zone"),
        ("300,a,2,1", "same time on line 2"),
    ];
    for (row, cause) in cases {
        for line_end in ["\n", "\r\n"] {
            let text = format!("{HEADER}300,a,0.5,1\n\n{row}").replace('\n', line_end);
            let message = parse(text).unwrap_err().to_string();
            assert!(
                message.starts_with("line 4: ") && message.contains(cause),
                "{row}: {message}"
            );
        }
    }
}

#[test]
fn unusable_files_are_refused() {
    let compressed = gzip(CLEAN);
    assert!(matches!(
        parse(&compressed[..compressed.len() - 12]),
        Err(ParseError::Unreadable(_))
    ));
    let sparse: String = (0..180_000_u64)
        .map(|day| format!("{},a,1,1\n", day * 86_400))
        .collect();
    let cases = [
        (String::new(), "expected a header"),
        (HEADER.to_owned(), "no rows"),
        (
            "timestamp,workload,cpu (m),memory\n".to_owned(),
            "missing: cpu",
        ),
        ("timestamp,workload,cpu,CPU,memory\n".to_owned(), "twice"),
        (
            format!("{HEADER}0,\"{}", "a\n".repeat(1 << 20)),
            "quote left open",
        ),
        (format!("{HEADER}{sparse}"), "shorter period"),
    ];
    for (text, cause) in cases {
        let message = parse(text).unwrap_err().to_string();
        assert!(message.contains(cause), "{message}");
    }
}

proptest! {
    #![proptest_config(crate::properties::seeded())]

    #[test]
    fn the_usual_units_read_as_the_full_parser_has_them(
        text in "[0-9]{1,5}([.][0-9]{1,3})?(n|m|Ki|Mi|Gi)"
    ) {
        let quick = cells::parse_common_quantity(&text).unwrap();
        let full = crate::cluster::parse_quantity(&text).unwrap();
        prop_assert!((quick - full).abs() <= 1e-12 * full, "{quick} is not {full}");
    }

    #[test]
    fn whatever_is_accepted_is_finite_and_not_negative(
        rows in "(([0-9]{1,12}|2024-01-0[0-9]),[ab\"],[-0-9.em]{1,4},[0-9.EMi]{1,4}\n){1,2}"
    ) {
        let series = parse(format!("{HEADER}{rows}")).map(|trace| trace.series).unwrap_or_default();
        for usage in series.iter().flat_map(|series| &series.usage) {
            let values = [usage.cpu, usage.memory];
            prop_assert!(values.iter().all(|value| value.is_finite() && *value >= 0.0));
        }
    }
}
