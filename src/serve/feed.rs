//! The page's streams. Unlike the API's, they tell where the kept traces end, which have gone, and that the agent lives.

use std::time::Duration;

use axum::response::sse::{Event, Sse};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{BoxError, Extension, Router};
use futures::{StreamExt, stream};
use serde_json::json;

use super::connections::Lasting;
use super::json::{taking_turns, to_json};
use super::query::{Filter, Listed, Refusal};
use super::store::{News, Store, Stores};
use crate::api::{Rollout, Startup};

/// `page/feed.js` counts on this.
const PULSE: Duration = Duration::from_secs(1);

pub fn routes(Stores { startups, terminations, rollouts }: Stores) -> Router {
    Router::new()
        .route("/page/feed/startups", get(move || async move { feed::<Startup>(&startups) }))
        .route("/page/feed/terminations", get(move || async move { feed::<Startup>(&terminations) }))
        .route("/page/feed/rollouts", get(move || async move { feed::<Rollout>(&rollouts) }))
}

fn feed<M: Listed>(store: &Store) -> Result<Response, Refusal> {
    let messages = stream::unfold(store.watcher(Filter::default())?, async |mut watcher| {
        let message = match tokio::time::timeout(PULSE, watcher.news()).await {
            // After a lag the stream ends, and the page opens another.
            Ok(news) => match news?.ok()? {
                News::Changed(encoded) => to_json::<M>(encoded, false).map(|trace| format!(r#"{{"trace":{trace}}}"#)),
                News::Kept(ids) => Ok(json!({"kept": Vec::from_iter(ids.iter().map(ToString::to_string))}).to_string()),
            },
            Err(_) => Ok::<_, BoxError>("{}".to_owned()),
        };
        Some((message, watcher))
    });
    let events = taking_turns(messages).map(|message| message.map(|data| Event::default().data(data)));
    Ok((Extension(Lasting), Sse::new(events)).into_response())
}
