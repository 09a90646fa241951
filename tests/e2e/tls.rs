//! Certificates that rotate, and the webhook's rules.

use std::path::Path;

use anyhow::Result;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, IsCa, KeyPair};
use reqwest::{Certificate, Client, Identity};
use serde_json::{Value, json};
use trimtab::sandbox::{Workload, wait_until};

use crate::harness::*;

/// Writes a new CA and a server's certificate, and returns an identity that the CA vouches for.
pub fn issue(folder: &Path) -> Result<Identity> {
    let mut authority = CertificateParams::default();
    authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    authority
        .distinguished_name
        .push(rcgen::DnType::CommonName, "test authority");
    let authority = CertifiedIssuer::self_signed(authority, KeyPair::generate()?)?;
    let key = KeyPair::generate()?;
    let certificate =
        CertificateParams::new(["127.0.0.1".to_owned()])?.signed_by(&key, &authority)?;
    for (name, pem) in [
        ("ca.crt", authority.pem()),
        ("tls.crt", certificate.pem()),
        ("tls.key", key.serialize_pem()),
    ] {
        std::fs::write(folder.join(name), pem)?;
    }
    Ok(Identity::from_pem(
        (certificate.pem() + &key.serialize_pem()).as_bytes(),
    )?)
}

/// Trusts the CA that is in the folder now.
pub fn client(folder: &Path, identity: Option<&Identity>) -> Result<Client> {
    let authority = Certificate::from_pem(&std::fs::read(folder.join("ca.crt"))?)?;
    let builder = Client::builder()
        .no_proxy()
        .pool_max_idle_per_host(0)
        .tls_certs_only([authority]);
    Ok(identity
        .cloned()
        .into_iter()
        .fold(builder, |builder, identity| builder.identity(identity))
        .build()?)
}

#[tokio::test]
async fn certificates_rotate_and_the_webhook_hands_pods_only_to_a_living_scheduler() -> Result<()> {
    let sandbox = cluster(&[("a", 1.0)]).await?;
    let folder = tempfile::tempdir()?;
    let file = |name: &str| folder.path().join(name);
    let old = issue(folder.path())?;
    let (scheduler, stranger) = (
        client(folder.path(), Some(&old))?,
        client(folder.path(), None)?,
    );
    let webhook = std::net::TcpListener::bind("127.0.0.1:0")?.local_addr()?;
    for name in ["shop", "default", "kube-system"] {
        sandbox.apply(json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name, "labels": {"trimtab.dev/scheduler": "enabled"}}})).await?;
    }
    let settings = json!({
        "extender": {"tls": {"certFile": file("tls.crt"), "keyFile": file("tls.key"), "clientCaFile": file("ca.crt")}},
        "webhook": {"listen": webhook, "certFile": file("tls.crt"), "keyFile": file("tls.key")},
        "secondScheduler": {},
    });
    let trimtab = sandbox
        .start_trimtab(binary(), &settings.to_string())
        .await?;

    let patch = async |workload: Workload, namespace: &str| {
        let review = json!({"request": {"uid": "1", "operation": "CREATE", "namespace": namespace, "object": workload.pod()?}});
        let reply: Value = stranger
            .post(format!("https://{webhook}/mutate"))
            .json(&review)
            .send()
            .await?
            .json()
            .await?;
        assert_eq!(
            (&reply["response"]["allowed"], &reply["response"]["uid"]),
            (&json!(true), &json!("1"))
        );
        anyhow::Ok(!reply["response"]["patch"].is_null())
    };
    assert!(!patch(small("web"), "shop").await?, "there is no Lease yet");
    sandbox
        .create(&small("waiting").scheduler("trimtab").pod()?)
        .await?;
    wait_for_value(&trimtab, "trimtab_stranded_pods", 1.0).await?;
    let renew = async |seconds: u32| {
        let spec = json!({"holderIdentity": "it", "leaseDurationSeconds": seconds, "renewTime": format!("{:.6}", jiff::Timestamp::now())});
        sandbox.apply(json!({"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": {"name": "trimtab-scheduler", "namespace": "kube-system"}, "spec": spec})).await
    };
    renew(600).await?;
    wait_for_value(&trimtab, "trimtab_stranded_pods", 0.0).await?;
    assert!(patch(small("web"), "shop").await?);
    for (workload, namespace) in [
        (small("unlabelled"), "kube-public"),
        (small("system"), "kube-system"),
        (small("beside-trimtab"), "default"),
        (small("placed").on_node("a"), "shop"),
        (small("foreign").scheduler("volcano"), "shop"),
        (
            small("opted-out").label("trimtab.dev/place", "false"),
            "shop",
        ),
    ] {
        assert!(!patch(workload.clone(), namespace).await?, "{workload:?}");
    }
    renew(1).await?;
    wait_until("the Lease has run out", TIMEOUT, async || {
        Ok(!patch(small("web"), "shop").await?)
    })
    .await?;

    let body = json!({"Pod": small("web").pod()?, "NodeNames": ["a"]});
    let admits = async |client: &Client| {
        client
            .post(format!("https://{}/filter", trimtab.extender_addr()))
            .json(&body)
            .send()
            .await
            .is_ok()
    };
    assert!(admits(&scheduler).await && !admits(&stranger).await);
    std::fs::write(file("tls.key"), KeyPair::generate()?.serialize_pem())?;
    wait_for_metric(
        &trimtab,
        r#"trimtab_certificate_reloads_total{outcome="failed"}"#,
        |failures| failures >= 2.0,
    )
    .await?;
    assert!(
        admits(&scheduler).await,
        "half a rotation leaves the old certificate in use"
    );
    let renewed = client(folder.path(), Some(&issue(folder.path())?))?;
    wait_until("the new certificates are in use", TIMEOUT, async || {
        Ok(admits(&renewed).await)
    })
    .await?;
    assert!(!admits(&client(folder.path(), Some(&old))?).await);
    Ok(())
}
