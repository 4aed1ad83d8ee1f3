//! An SDK's commands, taken one at a time in the order in which they came.

use super::flow::Flow;
use super::{Context, Effect, Session, Step};
use crate::protocol::{Command, Disconnect};

impl Session {
    pub(super) fn read_commands(&mut self, cx: &mut Context, message: Vec<u8>) -> Flow {
        let (format, bytes) = (cx.format, message.len());
        self.compute(
            cx,
            bytes,
            move || format.read_commands(&message),
            |session, cx, commands: Option<Vec<Command>>| {
                let mut commands = commands.unwrap_or_default().into_iter();
                let first = commands.next().ok_or_else(Disconnect::bad_request)?;
                for later in commands.rev() {
                    let step: Step = Box::new(|session, cx| session.execute(cx, later));
                    session.rare_mut().waiting.push_front(step);
                }
                session.execute(cx, first)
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
