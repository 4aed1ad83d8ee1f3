//! Who a run's users are: numbered ones, or those that a file lists.

use std::collections::{HashMap, HashSet};
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};

#[derive(Clone, Deserialize, Serialize)]
pub enum Accounts {
    /// An id is the template, with the user's number in place of `{number}`.
    Numbered { template: String, digits: usize },
    /// By number. A worker is given only its own.
    Listed(Arc<HashMap<u32, Account>>),
}

#[derive(Clone, Deserialize, Serialize)]
pub struct Account {
    id: String,
    token: String,
}

impl Accounts {
    pub fn numbered(template: &str) -> Result<Self> {
        ensure!(
            template.contains("{number}"),
            "--user must hold {{number}}, for each user's number"
        );
        Ok(Self::Numbered { template: template.into(), digits: 0 })
    }

    pub fn read(path: &Path) -> Result<Self> {
        let text = std::fs::read_to_string(path).map_err(anyhow::Error::new);
        let accounts = text.and_then(|text| Self::parse(&text));
        accounts.with_context(|| format!("cannot use {} (check --tokens)", path.display()))
    }

    pub fn id(&self, user: u32) -> String {
        match self {
            Self::Numbered { template, digits } => {
                template.replace("{number}", &format!("{user:0digits$}"))
            }
            Self::Listed(accounts) => accounts[&user].id.clone(),
        }
    }

    pub fn token(&self, user: u32) -> Option<&str> {
        let Self::Listed(accounts) = self else { return None };
        Some(&accounts[&user].token)
    }

    /// How many there are, if there is an end to them.
    pub fn count(&self) -> Option<usize> {
        let Self::Listed(accounts) = self else { return None };
        Some(accounts.len())
    }

    pub fn only(&self, users: impl Iterator<Item = u32>) -> Self {
        let Self::Listed(accounts) = self else { return self.clone() };
        Self::Listed(Arc::new(users.map(|user| (user, accounts[&user].clone())).collect()))
    }

    fn parse(text: &str) -> Result<Self> {
        let (mut accounts, mut ids) = (HashMap::new(), HashSet::new());
        for (number, line) in (1u64..).zip(text.trim_start_matches('\u{feff}').lines()) {
            if line.trim().is_empty() {
                continue;
            }
            let account = Account::parse(line).with_context(|| format!("line {number}"))?;
            // Each client would get the other's events too.
            ensure!(ids.insert(account.id.clone()), "line {number} repeats an earlier user");
            accounts.insert(accounts.len() as u32, account);
        }
        ensure!(!accounts.is_empty(), "it holds no token");
        Ok(Self::Listed(Arc::new(accounts)))
    }
}

impl Account {
    fn parse(line: &str) -> Result<Self> {
        #[derive(Deserialize)]
        struct Claims {
            sub: String,
        }
        let (id, token) = match line.split_whitespace().collect::<Vec<_>>()[..] {
            [token] | ["Bearer", token] => {
                match jsonwebtoken::dangerous::insecure_decode_claims(token) {
                    Ok(Claims { sub }) => (sub, token),
                    Err(_) => {
                        bail!("it is not a JWT with a sub, so the user's id must come before it")
                    }
                }
            }
            [id, token] => (id.to_owned(), token),
            _ => bail!("it must be a token, or a user's id, a space and a token"),
        };
        ensure!(token.bytes().all(|byte| byte.is_ascii_graphic()), "a token must be ASCII");
        Ok(Self { id, token: token.into() })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_as_an_editor_saves_it_is_read_and_a_bad_line_is_named() {
        let jwt = "eyJhbGciOiJIUzI1NiJ9.eyJzdWIiOiJhbm4ifQ.c2ln";
        let accounts = Accounts::parse(&format!("\u{feff}{jwt} \r\n\r\nbob\tsession-2")).unwrap();
        assert_eq!((accounts.id(0), accounts.token(0)), ("ann".into(), Some(jwt)));
        assert_eq!((accounts.id(1), accounts.token(1)), ("bob".into(), Some("session-2")));
        for (text, cause) in [
            ("\n", "no token"),
            ("a 1\nopaque", "line 2: it is not a JWT"),
            ("a 1\n\na 2", "line 3 repeats"),
            ("a b c", "line 1: it must be"),
        ] {
            let error = format!("{:#}", Accounts::parse(text).err().unwrap());
            assert!(error.contains(cause), "{error}");
        }
    }
}
