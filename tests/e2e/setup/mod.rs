//! `scripts/setup`, on a pretend machine whose only download host is on loopback.

mod machine;

use std::fs;
use std::os::unix::fs::symlink;
use std::process::Command;

use anyhow::Result;

use self::machine::{ARCH, ETCD_RELEASE, KUBERNETES, Machine, write_program};

const LIBRARY: &str = "lib/libonnxruntime.so";
const SERVERS: [&str; 2] = ["sandbox", "prometheus"];

#[tokio::test]
async fn a_bare_machine_downloads_everything_once() -> Result<()> {
    let machine = Machine::new().await?;
    // What an interrupted run may leave.
    write_program(&machine.tool("staging/download"), "half")?;
    fs::create_dir(machine.tool("bin"))?;
    symlink("gone", machine.tool("bin/kubectl"))?;

    machine.setup(&["sandbox"]).await?;
    assert_eq!(
        machine.installed_programs()?,
        [&["etcd"], &KUBERNETES[..]].concat()
    );
    assert!(fs::read_to_string(machine.tool(LIBRARY))?.contains("1.24.2"));
    assert!(!machine.tool("staging").exists());
    machine.take_request_count();

    machine.setup(&SERVERS).await?;
    let version = Command::new(machine.tool("bin/prometheus")).output()?;
    assert_eq!(version.stdout, b"version 2.34.0\n");
    assert_eq!(
        machine.take_request_count(),
        2,
        "an archive and its checksum"
    );

    machine.setup(&SERVERS).await?;
    assert_eq!(machine.take_request_count(), 0);
    Ok(())
}

#[tokio::test]
async fn a_corrupted_download_is_refused_and_nothing_is_installed() -> Result<()> {
    let machine = Machine::new().await?;
    let folder = format!("etcd-v3.6.8-linux-{ARCH}");
    let (archive, member) = (format!("{folder}.tar.gz"), format!("{folder}/etcd"));
    machine.publish_archive(ETCD_RELEASE, &archive, &member, "3.6.8 altered")?;

    let error = machine.refusal(&SERVERS).await;
    assert!(
        error.contains("etcd: refusing") && error.contains("SHA-256"),
        "{error}"
    );
    assert!(machine.installed_programs()?.is_empty());
    assert!(!machine.tool("staging").exists());
    Ok(())
}

#[tokio::test]
async fn a_download_without_a_published_checksum_is_refused() -> Result<()> {
    let machine = Machine::new().await?;
    let list = machine.path(&format!("site/{ETCD_RELEASE}/SHA256SUMS"));

    fs::write(&list, format!("{}  other.zip\n", "0".repeat(64)))?;
    let error = machine.refusal(&SERVERS).await;
    assert!(error.contains("no checksum is published"), "{error}");

    fs::remove_file(&list)?;
    let error = machine.refusal(&SERVERS).await;
    assert!(
        error.contains("cannot download") && error.contains("SHA256SUMS"),
        "{error}"
    );
    assert!(machine.installed_programs()?.is_empty());
    Ok(())
}

#[tokio::test]
async fn onnx_runtime_must_match_its_pinned_checksum() -> Result<()> {
    let mut machine = Machine::new().await?;
    machine.env.clear();

    let error = machine.refusal(&SERVERS).await;
    assert!(error.contains("onnxruntime: refusing"), "{error}");
    assert!(!machine.tool(LIBRARY).exists());
    Ok(())
}

#[tokio::test]
async fn programs_already_present_are_reused_unless_too_old() -> Result<()> {
    let mut machine = Machine::new().await?;
    let present = |name: &str| machine.path("path").join(name);
    for name in KUBERNETES {
        write_program(&present(name), "echo Kubernetes v1.34.1")?;
    }
    write_program(&present("prometheus"), "echo prometheus, version 3.5.0")?;
    write_program(&present("etcd"), "echo etcd Version: 3.4.9")?;
    let library = machine.path("libonnxruntime.so.1.22.0");
    fs::write(&library, "mine")?;
    machine
        .env
        .push(("ORT_DYLIB_PATH", library.display().to_string()));

    machine.setup(&SERVERS).await?;
    for name in KUBERNETES.into_iter().chain(["prometheus"]) {
        let target = fs::read_link(machine.tool("bin").join(name))?;
        assert_eq!(target, machine.path("path").join(name));
    }
    assert_eq!(fs::read_to_string(machine.tool(LIBRARY))?, "mine");
    assert!(fs::read_to_string(machine.tool("bin/etcd"))?.contains("3.6.8"));
    assert_eq!(machine.take_request_count(), 2, "etcd and its checksum");
    Ok(())
}

#[tokio::test]
async fn conda_forge_comes_first_and_what_it_lacks_is_downloaded() -> Result<()> {
    let machine = Machine::new().await?;
    write_program(&machine.path("conda-etcd"), "echo etcd Version: 3.4.16")?;
    let only_has_etcd = r#"
        case "$*" in *"--override-channels --channel conda-forge "*etcd=3.4.16) ;; *) exit 1 ;; esac
        while [ "$1" != --prefix ]; do shift; done
        mkdir -p "$2/bin" && mv "$HOME/conda-etcd" "$2/bin/etcd""#;
    write_program(&machine.path("path/mamba"), only_has_etcd)?;

    machine.setup(&SERVERS).await?;
    assert!(fs::read_to_string(machine.tool("bin/etcd"))?.contains("3.4.16"));
    assert!(fs::read_to_string(machine.tool("bin/kubectl"))?.contains("1.34.3"));
    Ok(())
}

#[tokio::test]
async fn the_tests_own_programs_are_fetched_or_asked_for_by_name() -> Result<()> {
    let machine = Machine::new().await?;
    let error = machine.refusal(&[]).await;
    assert!(error.contains("apt-get install buildah"), "{error}");
    assert!(fs::read_to_string(machine.tool("bin/helm"))?.contains("4.2.0"));
    assert!(fs::read_to_string(machine.tool("bin/promtool"))?.contains("promtool"));

    for name in ["buildah", "chromium", "weed"] {
        write_program(&machine.path("path").join(name), "")?;
    }
    machine.setup(&[]).await?;
    assert!(machine.tool("bin/chromium").exists());

    let error = machine.refusal(&["hlem"]).await;
    assert!(error.contains("usage"), "{error}");
    Ok(())
}
