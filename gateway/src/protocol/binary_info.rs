//! A Protobuf client's `info` may be any bytes, which JSON cannot hold. A JSON client is sent the
//! rest of the message, since it has no say in who else is in its channels.

use super::{ClientInfo, Publication, Push, PushBody, Reply, ReplyBody, payload};

impl Push {
    pub fn without_binary_info(&self) -> Self {
        let mut push = self.clone();
        match &mut push.body {
            Some(PushBody::Pub(publication)) => clear_in([publication]),
            Some(PushBody::Join(visit) | PushBody::Leave(visit)) => {
                visit.info.iter_mut().for_each(|info| clear(info))
            }
            Some(PushBody::Connect(connect)) => {
                clear_in(connect.subs.values_mut().flat_map(|result| &mut result.publications))
            }
            _ => {}
        }
        push
    }
}

impl Reply {
    pub fn without_binary_info(&self) -> Self {
        let mut reply = self.clone();
        match &mut reply.body {
            Some(ReplyBody::Presence(result)) => result.presence.values_mut().for_each(clear),
            Some(ReplyBody::History(result)) => clear_in(&mut result.publications),
            Some(ReplyBody::Subscribe(result)) => clear_in(&mut result.publications),
            Some(ReplyBody::Connect(connect)) => {
                clear_in(connect.subs.values_mut().flat_map(|result| &mut result.publications))
            }
            _ => {}
        }
        reply
    }
}

fn clear_in<'a>(publications: impl IntoIterator<Item = &'a mut Publication>) {
    publications.into_iter().filter_map(|found| found.info.as_deref_mut()).for_each(clear);
}

fn clear(info: &mut ClientInfo) {
    for bytes in [&mut info.conn_info, &mut info.chan_info] {
        if payload::check_json(bytes).is_err() {
            bytes.clear();
        }
    }
}
