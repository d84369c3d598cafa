//! `tidings rekey`.

use std::fs;

use http::Method;
use serde_json::{Value, json};
use tidings_core::webhooks;

use crate::rig::{Installation, MASTER_KEY, Process, Receiver, Reply, SECRET, eventually, text};

const NEW_KEY: &str = "ZmVkY2JhOTg3NjU0MzIxMGZlZGNiYTk4NzY1NDMyMTA=";

/// One of each thing that the master key protects.
struct Secrets {
    receiver: Receiver,
    rotated: Value,
    source: Value,
}

impl Secrets {
    async fn make(server: &Process) -> Self {
        let (demo, receiver) = (server.demo(), Receiver::start(Reply::Status(204)).await);
        let fields = json!({"signatures": ["standard", "ed25519"], "authHeader": {"name": "x-key", "value": "sealed"}});
        demo.subscribe("a", &receiver.url("/"), fields).await;
        let rotated = demo
            .post(
                "/api/webhooks/a/rotate-secret",
                json!({"graceSeconds": 3600}),
            )
            .await
            .is(200);
        let source = demo
            .post(
                "/api/sources",
                json!({"scheme": "skribly", "secret": SECRET}),
            )
            .await
            .is(201);
        Self {
            receiver,
            rotated,
            source,
        }
    }

    async fn all_work(&self, server: Process) {
        let (demo, id) = (server.demo(), uuid::Uuid::new_v4().to_string());
        let body = json!({"id": id, "type": "t", "data": {}}).to_string();
        let signed = demo.anonymous().with(
            "x-skribly-signature",
            &webhooks::sign_webhook_body(body.as_bytes(), SECRET),
        );
        signed
            .send(
                Method::POST,
                &format!("/ingest/{}", text(&self.source["id"])),
                body,
            )
            .await
            .is(202);
        let request = eventually("the delivery", async || {
            self.receiver
                .received()
                .into_iter()
                .find(|it| it.json()["id"] == id)
        })
        .await;
        assert!(
            request.is_signed_with(SECRET) && request.is_signed_with(text(&self.rotated["secret"]))
        );
        assert_eq!(
            (
                request.header("x-key"),
                request.header("webhook-signature").matches("v1a,").count()
            ),
            ("sealed", 2)
        );
        eventually("the audit log", async || {
            demo.list("/api/audit").await.pop()
        })
        .await;
        assert_eq!(demo.get("/api/audit/verify").await.is(200)["valid"], true);
        server.terminate().await;
        assert!(server.exit_status().await.success());
    }
}

/// Makes the last statement of a rekey fail, or not.
fn obstruct(installation: &Installation, is_on: bool) {
    if is_on {
        installation.0.execute(
            "CREATE TRIGGER fault BEFORE UPDATE ON installation BEGIN SELECT RAISE(ABORT, 'fault'); END",
            "ALTER TABLE installation ADD CONSTRAINT fault CHECK (FALSE) NOT VALID",
        );
    } else {
        installation.0.execute(
            "DROP TRIGGER fault",
            "ALTER TABLE installation DROP CONSTRAINT fault",
        );
    }
}

fn rekey(installation: &Installation, old: &str, new: &str) -> tokio::process::Command {
    let mut command = installation.command(&["rekey"]);
    command
        .env("TIDINGS_MASTER_KEY", old)
        .env("TIDINGS_NEW_MASTER_KEY", new);
    command.envs(
        installation
            .0
            .url()
            .map(|url| ("TIDINGS_DATABASE_URL", url)),
    );
    command
}

#[tokio::test]
async fn every_secret_goes_over_to_the_new_key_or_none_does() {
    let installation = Installation::new();
    let start = async |key| {
        installation
            .spawn(
                installation
                    .serve(&["--dev"])
                    .env("TIDINGS_MASTER_KEY", key),
            )
            .await
    };
    let refusal = async |old: &str, new: &str| {
        Installation::refusal(&mut rekey(&installation, old, new)).await
    };
    let server = start(MASTER_KEY).await;
    let secrets = Secrets::make(&server).await;
    let said = refusal(MASTER_KEY, NEW_KEY).await;
    assert!(
        said.contains("another server is using") || said.contains("a node is running"),
        "{said}"
    );
    secrets.all_work(server).await;

    assert!(
        refusal(MASTER_KEY, "short")
            .await
            .contains("TIDINGS_NEW_MASTER_KEY must be base64")
    );
    assert!(
        refusal(&NEW_KEY.replace('Z', "Y"), NEW_KEY)
            .await
            .contains("does not fit")
    );
    obstruct(&installation, true);
    assert!(refusal(MASTER_KEY, NEW_KEY).await.contains("fault"));
    obstruct(&installation, false);
    secrets.all_work(start(MASTER_KEY).await).await;

    for words in ["Encrypted 8 values", "already"] {
        let said = Installation::success(&mut rekey(&installation, MASTER_KEY, NEW_KEY)).await;
        assert!(said.contains(words) && !said.contains(NEW_KEY), "{said}");
    }
    let said = Installation::refusal(
        installation
            .serve(&[])
            .env("TIDINGS_MASTER_KEY", MASTER_KEY),
    )
    .await;
    assert!(said.contains("does not fit"), "{said}");
    secrets.all_work(start(NEW_KEY).await).await;
}

#[tokio::test]
async fn a_generated_key_is_replaced_and_a_start_works_wherever_that_was_interrupted() {
    let installation = Installation::on_sqlite();
    let [key, next] = ["tidings-data/master.key", "tidings-data/master.key.next"]
        .map(|name| installation.path(name));
    let server = installation.start(&["--dev"]).await;
    let (secrets, old) = (
        Secrets::make(&server).await,
        fs::read_to_string(&key).unwrap(),
    );
    server.kill().await;

    obstruct(&installation, true);
    Installation::refusal(&mut installation.command(&["rekey"])).await;
    obstruct(&installation, false);
    assert!(next.exists());
    secrets.all_work(installation.start(&["--dev"]).await).await;

    let said = Installation::success(&mut installation.command(&["rekey"])).await;
    let retired = said
        .split_once("The old key is ")
        .unwrap()
        .1
        .split_once(". Move")
        .unwrap()
        .0;
    let new = fs::read_to_string(&key).unwrap();
    assert!(
        new != old
            && fs::read_to_string(installation.path(retired)).unwrap() == old
            && !next.exists()
    );

    // As it was just after the commit.
    fs::rename(&key, &next)
        .and_then(|()| fs::rename(installation.path(retired), &key))
        .unwrap();
    secrets.all_work(installation.start(&["--dev"]).await).await;
    assert_eq!(fs::read_to_string(&key).unwrap(), new);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_node_that_slept_through_it_ends_when_it_wakes() {
    let installation = Installation::new();
    let frozen = installation.start(&["--dev"]).await;
    frozen.signal("STOP").await;
    eventually("its lease to run out", async || {
        tokio::time::sleep(std::time::Duration::from_secs(1)).await;
        rekey(&installation, MASTER_KEY, NEW_KEY)
            .output()
            .await
            .unwrap()
            .status
            .success()
            .then_some(())
    })
    .await;
    frozen.signal("CONT").await;
    eventually("it to notice", async || {
        frozen.output().contains("does not fit").then_some(())
    })
    .await;
    assert!(!frozen.exit_status().await.success());
}
