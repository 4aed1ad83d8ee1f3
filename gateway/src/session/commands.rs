//! An SDK's commands, taken one at a time in the order in which they came.

use std::sync::Arc;

use super::flow::Flow;
use super::{Context, Effect, Session, charges};
use crate::limit::Charge;
use crate::protocol::{Command, Disconnect};

impl Session {
    pub(super) fn read_commands(&mut self, cx: &mut Context, message: Vec<u8>) -> Flow {
        let (format, bytes) = (cx.format, message.len());
        let (budget, is_admitted) = (self.budget(cx), self.is_admitted());
        let read = move || {
            let commands = format.read_commands(&message).ok_or_else(Disconnect::bad_request)?;
            let parsed: usize = commands.iter().map(Command::footprint).sum();
            Ok((commands, Arc::new(charges::take(&budget, is_admitted, bytes + parsed)?)))
        };
        self.compute(
            cx,
            bytes,
            read,
            |session, _, read: Result<(Vec<Command>, Arc<Charge>), Disconnect>| {
                let (commands, charge) = read?;
                for command in commands.into_iter().rev() {
                    let charge = charge.clone();
                    session.rare_mut().waiting.push_front(Box::new(|session, cx| {
                        session.rare_mut().charges.push(charge);
                        session.execute(cx, command)
                    }));
                }
                Ok(())
            },
        )
    }

    fn execute(&mut self, cx: &mut Context, command: Command) -> Flow {
        cx.command = command.id;
        let named = |channel: &str| {
            if channel.is_empty() { Err(Disconnect::bad_request()) } else { Ok(()) }
        };
        match command {
            Command { id: 1.., connect: Some(request), .. } => self.connect(cx, *request),
            _ if !self.is_admitted() => Err(Disconnect::bad_request().into()),
            Command { send: Some(_), .. } => Err(Disconnect::not_available().into()),
            Command { id: 0, .. } => {
                cx.effects.push(Effect::Pong);
                Ok(())
            }
            Command { subscribe: Some(request), .. } => {
                named(&request.channel)?;
                self.subscribe(cx, request)
            }
            Command { unsubscribe: Some(request), .. } => {
                named(&request.channel)?;
                self.unsubscribe_at_wish(cx, &request.channel)
            }
            Command { publish: Some(request), .. } => {
                named(&request.channel)?;
                self.publish(cx, *request)
            }
            Command { presence: Some(request), .. } => {
                named(&request.channel)?;
                self.presence(cx, request.channel, false)
            }
            Command { presence_stats: Some(request), .. } => {
                named(&request.channel)?;
                self.presence(cx, request.channel, true)
            }
            Command { history: Some(request), .. } => {
                named(&request.channel)?;
                self.history(cx, *request)
            }
            Command { sub_refresh: Some(request), .. } => {
                named(&request.channel)?;
                self.refresh_subscription(cx, *request)
            }
            Command { rpc: Some(request), .. } => self.rpc(cx, *request),
            Command { refresh: Some(request), .. } => self.refresh(cx, request.token),
            _ => Err(Disconnect::bad_request().into()),
        }
    }
}
