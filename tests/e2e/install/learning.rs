//! The CronJob that records, trains and judges.

use std::fs;

use super::*;

async fn cron_job(values: Value) -> Result<Option<Value>> {
    let objects = chart::render("default", &values).await?;
    Ok(objects
        .into_iter()
        .find(|object| object["kind"] == "CronJob"))
}

/// The arguments of each container, in the order in which they run.
fn steps(job: &Value) -> Vec<Vec<&str>> {
    let pod = &job["spec"]["jobTemplate"]["spec"]["template"]["spec"];
    let containers = items(&pod["initContainers"]).chain(items(&pod["containers"]));
    containers
        .map(|it| items(&it["args"]).map(text).collect())
        .collect()
}

#[tokio::test]
async fn it_is_off_by_default_and_promotes_only_when_told_to() -> Result<()> {
    assert_eq!(cron_job(json!({})).await?, None);
    let shipped = read_yaml("manifests/kustomize/learning/rendered.yaml")?;
    assert_eq!(shipped["spec"]["suspend"], true);

    let config =
        json!({"model": {"store": "s3://a/models"}, "prometheus": {"url": "http://127.0.0.1:1"}});
    let job = cron_job(json!({"learning": {"enabled": true}, "config": config}))
        .await?
        .unwrap();
    let [record, train] = steps(&job).try_into().unwrap();
    assert!(record.ends_with(&["--since", "7d"]), "{record:?}");
    assert!(
        train.contains(&"--store=s3://a/models") && !train.contains(&"--promote"),
        "{train:?}"
    );

    let (told, config) = (
        json!({"enabled": true, "promote": true}),
        json!({"model": {"store": "/m"}, "recording": {"path": "/r"}}),
    );
    let job = cron_job(json!({"learning": told, "config": config}))
        .await?
        .unwrap();
    let [train] = steps(&job).try_into().unwrap();
    assert!(
        train.contains(&"--recording=/r") && train.contains(&"--promote"),
        "{train:?}"
    );
    let refusal = cron_job(json!({"learning": told}))
        .await
        .unwrap_err()
        .to_string();
    assert!(refusal.contains("needs config.model.store"), "{refusal}");
    Ok(())
}

#[tokio::test]
async fn the_api_server_takes_it_and_its_steps_run_with_the_charts_rbac() -> Result<()> {
    let sandbox = cluster(&[("a", 3.0), ("b", 1.0)]).await?;
    let root = sandbox.dir().to_str().unwrap();
    let store = format!("{root}/models");
    let values = json!({
        "learning": {"enabled": true, "promote": true, "period": "10s", "trainArgs": ["--steps=2", "--episodes=1", "--min-held-back=1s"]},
        "config": {"model": {"store": store}, "recording": {"interval": "1s"}},
        "extraEnv": [{"name": "AWS_REGION", "value": "none"}],
        "extraEnvFrom": [{"secretRef": {"name": "keys"}}],
    });
    let objects = chart::render("default", &values).await?;
    let job = chart::find(&objects, "CronJob", "trimtab-learn");
    let mut apply = admin("kubectl", &sandbox)?;
    apply.args([
        "apply",
        "--validate=strict",
        "--warnings-as-errors",
        "--dry-run=server",
    ]);
    run(apply.args(["-f", "-"]), &job.to_string()).await?;

    let config = text(&chart::find(&objects, "ConfigMap", "trimtab")["data"]["config.yaml"]);
    fs::write(sandbox.dir().join("config.yaml"), config)?;
    let (kubeconfig, mut output) = (chart::grant(&sandbox, &values).await?, String::new());
    for step in steps(job) {
        let mounted = |argument: &str| {
            argument
                .replace("/etc/trimtab/config", root)
                .replace("/scratch", root)
        };
        let mut trimtab = Command::new(binary());
        trimtab
            .env_clear()
            .env("KUBECONFIG", &kubeconfig)
            .kill_on_drop(true);
        output = run(trimtab.args(step.into_iter().map(mounted)), "").await?;
    }
    // There is nothing to learn in a cluster without pods.
    assert!(output.contains("Gate failed"), "{output}");
    assert!(!Path::new(&store).join("placement/log").exists());
    Ok(())
}

#[tokio::test]
async fn the_job_can_have_keys_that_the_servers_lack() -> Result<()> {
    let key = |value| json!({"name": "AWS_ACCESS_KEY_ID", "value": value});
    let secret = |name| json!({"secretRef": {"name": name}});
    let values = json!({
        "learning": {"enabled": true, "extraEnv": [key("job-only")], "extraEnvFrom": [secret("job-only")]},
        "extraEnv": [key("shared")],
        "extraEnvFrom": [secret("shared")],
    });
    let objects = chart::render("default", &values).await?;
    let job = chart::find(&objects, "CronJob", "trimtab-learn");
    let train = &job["spec"]["jobTemplate"]["spec"]["template"]["spec"]["containers"][0];
    assert_eq!(
        items(&train["env"]).skip(1).collect::<Vec<_>>(),
        [&key("job-only")]
    );
    assert_eq!(
        train["envFrom"],
        json!([secret("shared"), secret("job-only")])
    );
    let holders = objects
        .iter()
        .filter(|it| it.to_string().contains("job-only"));
    assert_eq!(holders.count(), 1);
    Ok(())
}
