//! A validator in another process, driven in lock step over its standard input and output.

mod conversation;
mod process;
mod statements;

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::ffi::OsString;
use std::time::Duration;

use gapless_core::{Evidence, Position, Verdict};
use gapless_debezium::RawRecord;
use gapless_scenario::{Conclusion, Scenario};
use gapless_sim::{Status, Subject, SubjectError};
use serde_json::Value;

use self::conversation::{Conversation, Mistake};
use self::statements::Statements;
use crate::protocol::{Reply, Request, VERSION};
use crate::{Offer, Profile};

/// A command that speaks the protocol. Each run starts it afresh.
#[derive(Clone, Debug)]
pub struct Program {
    pub name: OsString,
    pub arguments: Vec<OsString>,
    /// How long it may take over one answer, in real time.
    pub timeout: Duration,
}

/// Why a [`Program`] cannot be certified at all.
#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error("cannot start `{}`: {cause}", name.display())]
    Spawn {
        name: OsString,
        cause: std::io::Error,
    },
    #[error("{0}")]
    Protocol(String),
}

impl Program {
    /// Starts the program, and learns its profile.
    fn greet(
        &self,
        connector: &BTreeMap<String, String>,
    ) -> Result<(Session, Profile), StartError> {
        let mut conversation = Conversation::open(self).map_err(|cause| StartError::Spawn {
            name: self.name.clone(),
            cause,
        })?;
        conversation.tell(&Request::Hello {
            protocol: VERSION,
            connector: connector.clone(),
        });
        let (mut profile, mut early) = (Profile::default(), Statements::default());
        let heard = conversation.ask(|reply| match reply {
            Reply::Hello(said) => {
                profile = said;
                Ok(())
            }
            other => early.hear(other),
        });
        heard.map_err(StartError::Protocol)?;
        let statements = if profile.offers(Offer::Checkpoints) {
            Statements::new(true)
        } else {
            early
        };
        Ok((
            Session {
                conversation,
                statements,
                failure: None,
            },
            profile,
        ))
    }

    pub(crate) fn profile(&self, sample: &Scenario) -> Result<Profile, StartError> {
        Ok(self.greet(&sample.connector_properties())?.1)
    }

    /// Starts the program for a run, and holds it to the profile that decided its tier.
    fn greet_again(
        &self,
        connector: &BTreeMap<String, String>,
        first: &Profile,
    ) -> Result<Session, SubjectError> {
        let (mut session, profile) = self.greet(connector).map_err(SubjectError::new)?;
        if (&profile.wants, &profile.offers) == (&first.wants, &first.offers) {
            return Ok(session);
        }
        Err(SubjectError(session.conversation.explain(Mistake {
            problem: "changed its `hello` since its first start".into(),
            help: "say the same `wants` and `offers` in every run".into(),
        })))
    }

    pub(crate) fn start(
        &self,
        scenario: &Scenario,
        profile: &Profile,
    ) -> Result<Box<dyn Subject>, SubjectError> {
        let connector = scenario.connector_properties();
        let session = RefCell::new(self.greet_again(&connector, profile)?);
        Ok(Box::new(External {
            program: self.clone(),
            profile: profile.clone(),
            connector,
            session,
            saved: Value::Null,
        }))
    }
}

/// One life of the process.
struct Session {
    conversation: Conversation,
    statements: Statements,
    /// A gate cannot fail a run itself, so the next question does.
    failure: Option<SubjectError>,
}

impl Session {
    fn ask(&mut self) -> Result<(), SubjectError> {
        if self.failure.is_none() {
            self.failure = self
                .conversation
                .ask(|reply| self.statements.hear(reply))
                .err()
                .map(SubjectError);
        }
        self.failure.clone().map_or(Ok(()), Err)
    }

    fn request(&mut self, request: &Request) -> Result<(), SubjectError> {
        self.conversation.tell(request);
        self.ask()
    }
}

struct External {
    program: Program,
    profile: Profile,
    connector: BTreeMap<String, String>,
    session: RefCell<Session>,
    saved: Value,
}

impl Subject for External {
    fn handle(&mut self, evidence: Evidence<RawRecord>) -> Result<(), SubjectError> {
        self.session.get_mut().conversation.tell(&evidence);
        Ok(())
    }

    fn poll(&mut self) -> Result<Status, SubjectError> {
        let session = self.session.get_mut();
        session.ask()?;
        Ok(session.statements.take_status())
    }

    fn checkpoint(&mut self) -> Result<(), SubjectError> {
        let session = self.session.get_mut();
        session.request(&Request::Checkpoint {})?;
        self.saved = session.statements.state.take().ok_or_else(|| {
            SubjectError(session.conversation.explain(Mistake {
                problem: "answered `checkpoint` without its state".into(),
                help:
                    r#"print {"state": …} before the answer, or do not offer `checkpoints`"#.into(),
            }))
        })?;
        Ok(())
    }

    fn restore(&mut self) -> Result<(), SubjectError> {
        let session = self.session.get_mut();
        session.failure.take().map_or(Ok(()), Err)?;
        // The old process must be gone first: the new one may need its files or its port.
        session.conversation.kill();
        *session = self.program.greet_again(&self.connector, &self.profile)?;
        session.request(&Request::Restore(self.saved.clone()))
    }

    fn finish(&mut self) -> Result<Conclusion, SubjectError> {
        let session = self.session.get_mut();
        session.statements.begin_ending();
        session.request(&Request::End {})?;
        session.conversation.close().map_err(SubjectError)?;
        Ok(session.statements.conclusion())
    }

    fn gate(&self, through: Position) -> Option<Verdict> {
        let mut session = self.session.borrow_mut();
        session.statements.verdict = None;
        session.request(&Request::Gate { through }).ok()?;
        session.statements.verdict.take()
    }
}
