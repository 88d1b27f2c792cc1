//! KV puts and deletes. Each key has one writer, so at most one write to it is ever in doubt.

use std::sync::Mutex;

use super::*;

const KEYS: usize = 4;

#[derive(Default)]
struct Key {
    /// `None` for a key that is deleted or was never written.
    value: Option<String>,
    /// The highest that a put has been given.
    revision: u64,
    in_doubt: Option<Option<String>>,
}

#[derive(Clone)]
pub(super) struct Keys {
    tenant: Client,
    keys: Arc<Mutex<[Key; KEYS]>>,
    pub(super) written: Progress,
}

fn path(index: usize) -> String {
    format!("/v1/kv/state/key{index}")
}

impl Keys {
    pub(super) async fn create(tenant: &Client) -> Self {
        tenant.post("/v1/kv/state", json!({})).await.expect(201);
        Self {
            tenant: tenant.clone(),
            keys: Arc::default(),
            written: Progress::default(),
        }
    }

    pub(super) fn run(&self, tasks: &mut Tasks, random: &mut fastrand::Rng) {
        for index in 0..KEYS {
            let (keys, mut random) = (self.clone(), random.fork());
            tasks.spawn(async move {
                for _ in 0..MAX_STEPS {
                    let exists = keys.keys.lock().unwrap()[index].value.is_some();
                    let is_put = !exists || random.u8(..4) > 0;
                    let value = is_put.then(|| unique("").repeat(random.usize(1..200)));
                    keys.write(index, value).await?;
                }
                Some(())
            });
        }
    }

    async fn write(&self, index: usize, value: Option<String>) -> Option<()> {
        self.keys.lock().unwrap()[index].in_doubt = Some(value.clone());
        let request = match &value {
            Some(value) => {
                (self.tenant.request(Method::PUT, &path(index))).json(&json!({"value": value}))
            }
            None => self.tenant.request(Method::DELETE, &path(index)),
        };
        let reply = attempt(request).await?;
        let key = &mut self.keys.lock().unwrap()[index];
        if value.is_some() {
            let revision = reply.expect(200)["revision"].as_u64().unwrap();
            assert!(revision > key.revision, "a revision was given out again");
            key.revision = revision;
        } else {
            reply.expect(204);
        }
        (key.value, key.in_doubt) = (value, None);
        self.written.add();
        Some(())
    }

    /// Every key must show its last confirmed write, or the one after it.
    pub(super) async fn audit(&self) {
        for index in 0..KEYS {
            let reply = self.tenant.get(&path(index)).await;
            let entry = (reply.status != 404).then(|| reply.expect(200));
            let found = entry.map(|entry| entry["value"].as_str().unwrap().to_owned());
            let key = &mut self.keys.lock().unwrap()[index];
            let in_doubt = key.in_doubt.take();
            assert!(
                found == key.value || Some(&found) == in_doubt.as_ref(),
                "key {index} is {found:?}, not {:?}",
                key.value
            );
            key.value = found;
        }
    }
}
