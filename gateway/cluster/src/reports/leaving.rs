//! A node that stops for good gives what is unfinished to its keeper.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use doorbell_core::Error;
use doorbell_wire::schema::reports::HandOver;
use doorbell_wire::schema::reports::item::Kind;
use tokio::time::sleep;

use super::view::Node;
use super::{Nodes, Reports};

impl Reports {
    /// Completes once another node has said that it has all of this one's reports and users. It
    /// fails at once if there is no other node, and waits for ever if that node does not answer.
    pub async fn hand_over(self: &Arc<Self>) -> Result<(), Error> {
        self.tick().await;
        while self.nodes.lock().own_list.is_under_way() {
            self.tick().await;
            sleep(Self::TICK).await;
        }
        if !self.has_heir() {
            return Err(Error::not_available());
        }
        let first_news = self.nodes.lock().sent.number + 1;
        for page in self.pages() {
            page.into_iter().for_each(|report| self.table.lock().tell(Kind::Whole(report)));
            self.send_news(true).await?;
        }
        let dropped = self.dropped.load(Relaxed);
        self.table.lock().tell(Kind::HandOver(HandOver { first_news, dropped }));
        self.send_news(true).await?;
        while !self.nodes.lock().is_taken_over {
            sleep(Self::TICK).await;
        }
        Ok(())
    }

    /// Tells the other nodes not to wait for this one any more.
    pub async fn leave(&self) {
        self.nodes.lock().sent.has_left = true;
        let _ = self.send_news(true).await;
    }

    /// Answers a node whose keeper this one is, if all has come and this one is staying.
    pub(super) fn take_over(
        &self,
        nodes: &Nodes,
        node: Node,
        HandOver { first_news, dropped }: HandOver,
    ) {
        let has_users = !self.shared.online.is_on() || nodes.kept_lists.is_whole(node);
        if has_users
            && nodes.view.has_all_news_of(node, first_news)
            && !self.shared.limits.health.is_draining()
        {
            self.dropped.fetch_add(dropped, Relaxed);
            self.table.lock().tell(Kind::TookOverFrom(node));
        }
    }
}
