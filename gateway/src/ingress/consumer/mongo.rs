//! A MongoDB change stream, read by whichever node holds its lease.
//!
//! One document of the state collection has both the lease and the resume token, so only the
//! holder can move the token. Times are the server's.

use std::convert::Infallible;
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use async_trait::async_trait;
use doorbell_cluster::Watch;
use doorbell_core::Command;
use doorbell_core::options::Options;
use mongodb::action::Action;
use mongodb::bson::{self, Bson, Document, RawDocumentBuf, doc};
use mongodb::change_stream::ChangeStream;
use mongodb::change_stream::event::ResumeToken;
use mongodb::error::{Error, ErrorKind};
use mongodb::options::{ConnectionString, ReturnDocument};
use mongodb::{Client, Collection, Database};
use serde::Deserialize;
use serde_json::Value;
use tokio::time::sleep;

use super::format::{Fields, Format};
use super::intake::{Intake, Message};
use super::options::MongoDb;
use super::unacknowledged::Unacknowledged;
use super::{POLL_INTERVAL, Reader, TAKEOVER, with_timeout};

/// Left undecoded, so that a malformed document is a bad message and not a broken stream.
type Changes = ChangeStream<RawDocumentBuf>;

struct Inserts {
    config: MongoDb,
    format: Format,
}

pub fn reader(config: &MongoDb) -> Result<Box<dyn Reader>> {
    let is_set = !config.database.is_empty() && !config.collection.is_empty();
    ensure!(is_set, "set mongodb.database and mongodb.collection");
    // The driver's error may quote the password.
    let url = config.url.expose();
    let is_valid = url.starts_with("mongodb://") && ConnectionString::parse(url).is_ok();
    ensure!(is_valid, "mongodb.url must look like mongodb://HOST:PORT,HOST:PORT/?OPTIONS");
    let format = Format::of_documents("mongodb", &config.mapping)?;
    Ok(Box::new(Inserts { config: config.clone(), format }))
}

#[async_trait]
impl Reader for Inserts {
    async fn read(&self, intake: &mut Intake) -> Result<Infallible> {
        let client = with_timeout(Client::with_uri_str(self.config.url.expose())).await?;
        let database = client.database(&self.config.database);
        let lease = Lease {
            states: database.collection(&self.config.state_collection),
            id: doc! {"format": 1, "consumer": &intake.consumer, "of": &self.config.collection},
            holder: intake.holder.clone(),
        };
        loop {
            self.follow(&database, &lease, intake).await?;
        }
    }
}

impl Inserts {
    /// Takes the lease, and publishes each insert until the collection is dropped or renamed.
    async fn follow(&self, database: &Database, lease: &Lease, intake: &mut Intake) -> Result<()> {
        let mut changes = match self.watch(database, lease.acquire().await?).await {
            Err(error) if error.downcast_ref().is_some_and(is_history_lost) => {
                // Opened first, so that nothing is missed after clients have been told.
                let changes = self.watch(database, None).await?;
                intake.report_gap("the oplog no longer reaches back to the resume token").await?;
                changes
            }
            opened => opened?,
        };
        let mut done = changes.resume_token();
        lease.save(done.clone()).await?;
        tracing::info!(consumer = intake.consumer, "consuming");
        let (mut tokens, mut saved, mut unsaved) = (Unacknowledged::new(), Instant::now(), false);
        let mut is_alive = true;
        while is_alive || tokens.messages().next().is_some() {
            let mut change = None;
            if is_alive && !tokens.is_full() {
                change = with_timeout(changes.next_if_any()).await?;
                is_alive = change.is_some() || changes.is_alive();
                tokens.push(changes.resume_token(), self.deliver(change.as_ref(), intake).await?);
            } else {
                sleep(POLL_INTERVAL).await;
            }
            done = tokens.take_done_in_order(intake.coalescer()).pop().unwrap_or(done);
            unsaved |= change.is_some();
            if (unsaved && change.is_none()) || saved.elapsed() > SAVE_INTERVAL {
                lease.save(done.clone()).await?;
                (saved, unsaved) = (Instant::now(), tokens.messages().next().is_some());
            }
        }
        lease.save(done).await
    }

    /// Publishes a change, if it is an insert.
    async fn deliver(
        &self,
        change: Option<&RawDocumentBuf>,
        intake: &mut Intake,
    ) -> Result<Vec<Watch>> {
        let is_insert =
            |it: &&RawDocumentBuf| it.get_str("operationType").is_ok_and(|it| it == "insert");
        let Some(change) = change.filter(is_insert) else { return Ok(Vec::new()) };
        let id = change.get_document("_id")?.get_str("_data")?.to_owned();
        let commands = self.commands(change, &intake.options());
        let commands = commands.unwrap_or_else(|cause| vec![Command::invalid(cause)]);
        Ok(intake.deliver_all(&[Message { id, commands }]).await?.remove(0))
    }

    async fn watch(&self, database: &Database, token: Option<ResumeToken>) -> Result<Changes> {
        let fits = doc! {"$lte": [{"$bsonSize": "$fullDocument"}, DOCUMENT_BYTES_MAX]};
        let pipeline = [
            doc! {"$match": {"operationType": {"$in": ["insert", "invalidate"]}}},
            doc! {"$set": {"fullDocument": {"$cond": [fits, "$fullDocument", "$$REMOVE"]}}},
        ];
        let collection = database.collection::<Document>(&self.config.collection);
        let watch = collection.watch().pipeline(pipeline).max_await_time(POLL_INTERVAL);
        Ok(with_timeout(watch.optional(token, |it, token| it.start_after(token)))
            .await?
            .with_type())
    }

    fn commands(&self, change: &RawDocumentBuf, options: &Options) -> Result<Vec<Command>, String> {
        let raw = (change.get_document("fullDocument"))
            .map_err(|_| format!("the document is over {DOCUMENT_BYTES_MAX} bytes"))?;
        let document = json(Document::try_from(raw).map_err(|error| error.to_string())?.into());
        let mut commands = self.format.parse(&Fields::new(), document.to_string().into(), options);
        for command in &mut commands {
            // The resume token, which the log has too, would not help anyone to find it.
            if let Command::Invalid(error) = command {
                error.cause += &format!(", in the document {}", document["_id"]);
            }
        }
        Ok(commands)
    }
}

struct Lease {
    states: Collection<State>,
    id: Document,
    holder: String,
}

#[derive(Deserialize)]
struct State {
    holder: String,
    token: Option<ResumeToken>,
}

impl Lease {
    /// Waits until the lease is ours, and returns the saved token.
    async fn acquire(&self) -> Result<Option<ResumeToken>> {
        let free = doc! {"$lt": ["$until", "$$NOW"]};
        let take = doc! {"$set": {
            "holder": {"$cond": [&free, &self.holder, "$holder"]},
            "until": {"$cond": [&free, Self::until(), "$until"]},
        }};
        loop {
            let update =
                self.states.find_one_and_update(doc! {"_id": &self.id}, vec![take.clone()]);
            match with_timeout(update.upsert(true).return_document(ReturnDocument::After)).await? {
                Some(state) if state.holder == self.holder => return Ok(state.token),
                _ => sleep(POLL_INTERVAL).await,
            }
        }
    }

    /// Acknowledges all up to `token`, and renews the lease.
    async fn save(&self, token: Option<ResumeToken>) -> Result<()> {
        let token = bson::serialize_to_bson(&token)?;
        let ours = doc! {"_id": &self.id, "holder": &self.holder};
        let set = doc! {"$set": {"token": {"$literal": token}, "until": Self::until()}};
        if with_timeout(self.states.update_one(ours, vec![set])).await?.matched_count == 0 {
            bail!("another node has taken over");
        }
        Ok(())
    }

    fn until() -> Document {
        doc! {"$add": ["$$NOW", TAKEOVER.as_millis() as i64]}
    }
}

/// Ids and dates become the strings that a page expects. Other types that JSON lacks are written
/// as Extended JSON.
fn json(value: Bson) -> Value {
    match value {
        Bson::Document(fields) => fields.into_iter().map(|(name, it)| (name, json(it))).collect(),
        Bson::Array(items) => items.into_iter().map(json).collect(),
        Bson::ObjectId(id) => id.to_hex().into(),
        Bson::DateTime(time) if let Ok(text) = time.try_to_rfc3339_string() => text.into(),
        other => serde_json::to_value(other).unwrap_or_default(),
    }
}

fn is_history_lost(error: &Error) -> bool {
    matches!(&*error.kind, ErrorKind::Command(error) if HISTORY_LOST.contains(&error.code))
}

/// `ChangeStreamFatalError` and `ChangeStreamHistoryLost`: the token is of no more use.
const HISTORY_LOST: [i32; 2] = [280, 286];
/// A change of over 16 MiB would end the stream at the same place for ever.
const DOCUMENT_BYTES_MAX: i32 = 15 << 20;
const SAVE_INTERVAL: Duration = Duration::from_secs(1);
