//! `trimtab import`, on made-up rows in the publishers' formats.

use std::io::Write;

use super::*;

const HEADER: &str = "timestamp,workload,cpu,memory,cpu_request,memory_request,node\n";

fn gzip(text: &str) -> Result<Vec<u8>> {
    let mut packed = flate2::write::GzEncoder::new(Vec::new(), Default::default());
    packed.write_all(text.as_bytes())?;
    Ok(packed.finish()?)
}

async fn assert_imports(user: &User, args: &str, rows: &str, skips: &[&str]) -> Result<()> {
    let (trace, report) = user.exits(0, &format!("import {args}")).await?;
    assert_eq!(trace, format!("{HEADER}{rows}"));
    assert!(skips.iter().all(|skip| report.contains(skip)), "{report}");
    Ok(())
}

#[tokio::test]
async fn borg_is_scaled_to_a_machine_and_gets_its_requests_from_the_events() -> Result<()> {
    let user = User::new()?;
    let usage =
        |start: &str, task, cpu| format!("{start},0,7,{task},42,{cpu},0.25{}\n", ",0".repeat(13));
    let rows = [
        format!("start{}\n", ",title".repeat(19)),
        usage("600000000", 0, "0.5"),
        usage("900500000", 1, "1.25e-1"),
        usage("900500000", 2, ""),
        "1,2,3\n".into(),
    ];
    user.write("raw/task_usage/part-0.csv.gz", gzip(&rows.concat())?)?;
    user.write(
        "raw/task_events/part-0.csv",
        "0,,7,0,42,0,user,3,9,0.25,0.5,0,0\n",
    )?;
    user.write("raw/machine_events/part-0.csv", "0,42,0,platform,0.5,0.5\n")?;
    let skips = [
        "Skipped 3 rows",
        "1  a header",
        "1  CPU use is missing",
        "1  wrong number of columns (first: raw/task_usage/part-0.csv.gz, row 5)",
    ];
    let rows = "600,7-0,4,256,2,512,42\n900.5,7-1,1,256,,,42\n";
    assert_imports(
        &user,
        "borg raw --machine-cores 8 --machine-memory 1Ki",
        rows,
        &skips,
    )
    .await
}

#[tokio::test]
async fn alibaba_is_in_percent_of_each_containers_request() -> Result<()> {
    let user = User::new()?;
    let rows = [
        "c_1,m_1,10,50,25",
        ",m_1,10,1,1",
        "c_1,m_1,20,101,25",
        "c_1,m_1,30,-1,25",
        "=2+2,@m,10,10,50",
    ];
    user.write(
        "container_usage.csv",
        rows.map(|row| format!("{row},,,,0,0,2\r\n")).concat(),
    )?;
    user.is_refused("import alibaba container_usage.csv", "container_meta")
        .await?;
    user.write("container_meta.csv", "c_1,m_1,0,app_1,started,400,800,50\n")?;
    let (args, row) = (
        "alibaba container_usage.csv --machine-memory 1Ki",
        "10,c_1,2,128,4,512,m_1\n",
    );
    let skips = [
        "Skipped 4 rows",
        "1  no container id",
        "1  marked as abnormal",
        "1  container_meta lacks",
    ];
    assert_imports(&user, args, row, &skips).await?;
    let rows = format!("{row}10,'=2+2,0.2,4,2,8,'@m\n");
    assert_imports(&user, &format!("{args} --container-cores 2"), &rows, &[]).await?;

    user.write("machine_usage.csv", "m_1,10,25,50,,,1,1,5\n")?;
    assert_imports(
        &user,
        "alibaba machine_usage.csv --machine-memory 1Ki",
        "10,m_1,24,512,,,m_1\n",
        &[],
    )
    .await
}

#[tokio::test]
async fn bitbrains_becomes_a_trace_that_replays_and_a_failure_spares_the_old_one() -> Result<()> {
    let user = User::new()?;
    let header = "Timestamp [ms];\tCPU cores;\tCPU usage [MHZ];\tCPU usage [%];\tMemory capacity provisioned [KB];\tMemory usage [KB]\n";
    let rows = format!(
        "{header}0;\t4;\t5200.0;\t50.0;\t8.0;\t2.0\n0;\t4;\t0;\t0;\t8.0;\t2.0\n7200;\t4;\t2600;\t25;\t8;\t3\n"
    );
    user.write("vms/17.csv", &rows)?;
    let expected = "0,17,2,2048,4,8192,\n7200,17,1,3072,4,8192,\n";
    assert_imports(&user, "bitbrains vms", expected, &["1  repeats the time"]).await?;
    user.run("import bitbrains vms --out trace.csv.gz").await?;

    let packed = gzip(&rows)?;
    user.write("cut.csv.gz", &packed[..packed.len() - 12])?;
    user.is_refused(
        "import bitbrains vms cut.csv.gz --out trace.csv.gz",
        "cut.csv.gz",
    )
    .await?;
    user.is_refused(
        "import borg vms/17.csv --out trace.csv.gz",
        "no row could be used",
    )
    .await?;
    user.is_refused("import bitbrains vms --out vms/17.csv", "one of the inputs")
        .await?;
    user.is_refused("simulate --recording trace.csv.gz", "--trace")
        .await?;
    user.write("small.yaml", "{nodes: 2, history: 1h, scored: 1h}")?;
    let report = user
        .json("simulate --trace trace.csv.gz --scenario small.yaml --policy default --seeds 1")
        .await?;
    assert!(number(&report["results"][0]["utilization"]) > 0.5);
    Ok(())
}
