//! Frames on their way to the server.

use std::mem;

use super::frames::{Frame, put, string};
use super::{Named, Opening, Pooler, Protocol, Purpose, Violation};
use crate::sql::driver::{Effect, Status};

/// Stands in for a statement that must not run. A bad literal fails as early as Parse, before any
/// complaint about parameters, and the server quotes it in its error.
const REFUSAL: &[u8] = b"SELECT 'millpond refused this statement: it sets session state, which \
    would leak to other clients of the transaction pooler. Use SET LOCAL in a transaction, \
    ALTER ROLE ... SET, or pool_proxy=session if the pooler is in session mode'::pg_catalog.int4";

/// What to send for the bytes that were offered.
#[derive(Debug, PartialEq, Eq)]
pub(in super::super) enum Outgoing {
    /// All of them, as they are.
    Unchanged,
    /// What is in `out`, which stands for this many of them. The rest wait for the server's reply.
    Rewritten(usize),
}

impl Protocol {
    /// Takes note of whole frames that are about to be sent.
    #[inline]
    pub(in super::super) fn send(
        &mut self,
        bytes: &[u8],
        out: &mut Vec<u8>,
    ) -> Result<Outgoing, Violation> {
        if !mem::replace(&mut self.started, true) {
            return Ok(Outgoing::Unchanged);
        }
        let batching = self.batching && !self.raw && self.transaction != Status::Idle;
        let rewriting = batching || self.pooler != Pooler::None || self.opening != Opening::None;
        if self.opening != Opening::None {
            self.send_begin(bytes.first().copied(), out)?;
        }
        let mut rest = bytes;
        while !rest.is_empty() && !self.must_wait() && !self.awaits_begin() {
            let frame = Frame::first(rest)?;
            rest = &rest[frame.bytes.len()..];
            // Only if the next statement is at hand, so that what is written always ends in a Sync.
            if batching && frame.tag == b'S' && rest.starts_with(b"B") {
                self.open.joined =
                    self.open.purpose == Purpose::Work && self.open.prepares.is_none();
            }
            let replaced = self.open.joined | self.send_frame(&frame, out)?;
            if rewriting && !replaced {
                out.extend_from_slice(frame.bytes);
            }
        }
        Ok(if rewriting {
            Outgoing::Rewritten(bytes.len() - rest.len())
        } else {
            Outgoing::Unchanged
        })
    }

    /// PgBouncer loses count of requests across a `COPY`, and would take the server away while one
    /// that was sent behind it is unanswered.
    #[inline]
    fn must_wait(&self) -> bool {
        self.pooler != Pooler::None
            && self.in_flight.back().is_some_and(|last| last.purpose == Purpose::CopyTail)
    }

    /// Returns whether something was put in `out` in place of the frame.
    #[inline]
    fn send_frame(&mut self, frame: &Frame<'_>, out: &mut Vec<u8>) -> Result<bool, Violation> {
        match frame.tag {
            b'Q' => return self.query(string(frame.body).0, out),
            b'P' => return self.parse(frame.body, out),
            b'B' => return self.bind(frame.body, out),
            b'C' | b'D' => return self.close_or_describe(frame, out),
            b'E' => self.open.purpose = Purpose::Work,
            b'c' | b'f' => self.open.purpose = Purpose::CopyTail,
            b'S' => self.end_request(),
            _ => {}
        }
        Ok(false)
    }

    #[inline]
    fn end_request(&mut self) {
        self.progress.sent += u64::from(self.open.purpose != Purpose::Close);
        self.open.spared = self.sparing;
        self.in_flight.push_back(mem::take(&mut self.open));
    }

    fn query(&mut self, sql: &[u8], out: &mut Vec<u8>) -> Result<bool, Violation> {
        let effect = self.effect(sql);
        let refused = self.refuses(effect);
        if refused {
            put(out, b'Q', &[REFUSAL, b"\0"])?;
        }
        self.will_run(is_commit(sql), self.dirties(effect));
        self.end_request();
        Ok(refused)
    }

    #[inline(never)]
    fn parse(&mut self, body: &[u8], out: &mut Vec<u8>) -> Result<bool, Violation> {
        let (name, rest) = string(body);
        let (sql, parameters) = string(rest);
        let effect = self.effect(sql);
        let (commits, dirties) = (is_commit(sql), self.dirties(effect));
        let sql = if self.refuses(effect) { REFUSAL } else { sql };
        let unname = self.pooler == Pooler::Transaction;

        if name.is_empty() {
            // tokio-postgres binds an unnamed statement in the request that parses it.
            self.will_run(commits, dirties);
        } else {
            self.open.purpose = Purpose::Work;
            self.open.prepares = Some(name.into());
            self.session.statement_prepared();
            if commits || dirties || unname {
                let sql = if unname { sql.to_vec() } else { Vec::new() };
                self.named.insert(name.into(), Named { commits, dirties, sql, ..Named::default() });
            }
        }

        if self.pooler == Pooler::None {
            return Ok(false);
        }
        let name = if unname { &[] } else { name };
        put(out, b'P', &[name, b"\0", sql, b"\0", parameters])?;
        Ok(true)
    }

    fn bind(&mut self, body: &[u8], out: &mut Vec<u8>) -> Result<bool, Violation> {
        self.open.purpose = Purpose::Work;
        if self.named.is_empty() {
            return Ok(false);
        }
        let (portal, rest) = string(body);
        let (name, values) = string(rest);
        let Some(named) = self.named.get(name) else { return Ok(false) };

        let unname = self.pooler == Pooler::Transaction;
        if unname {
            put(out, b'P', &[b"\0", &named.sql, b"\0", &named.parameters])?;
            put(out, b'D', &[b"S\0"])?;
            put(out, b'B', &[portal, b"\0\0", values])?;
            self.open.expects = Some(named.columns.clone());
        }
        self.will_run(named.commits, named.dirties);
        Ok(unname)
    }

    #[inline(never)]
    fn close_or_describe(
        &mut self,
        frame: &Frame<'_>,
        out: &mut Vec<u8>,
    ) -> Result<bool, Violation> {
        let closes = frame.tag == b'C';
        if closes && self.open.purpose == Purpose::Ping {
            self.open.purpose = Purpose::Close;
        }
        let [b'S', name @ ..] = string(frame.body).0 else { return Ok(false) };
        if closes {
            self.named.remove(name);
            self.session.statement_closed();
        }
        let unname = self.pooler == Pooler::Transaction;
        if unname {
            put(out, frame.tag, &[b"S\0"])?;
        }
        Ok(unname)
    }

    #[inline]
    fn will_run(&mut self, commits: bool, dirties: bool) {
        self.open.purpose = Purpose::Work;
        self.open.commits |= commits;
        if dirties {
            self.session.mark_dirty();
        }
    }

    /// The library's own statements are classed, and dealt with, above the link.
    #[inline]
    fn effect(&self, sql: &[u8]) -> Effect {
        if !self.raw {
            return Effect::Clean;
        }
        str::from_utf8(sql).map_or(Effect::Unknown, |sql| self.texts.get(sql).class.effect)
    }

    fn refuses(&self, effect: Effect) -> bool {
        self.pooler != Pooler::None && effect == Effect::SetsState
    }

    /// Behind a transaction pooler there is no session of ours to reset.
    fn dirties(&self, effect: Effect) -> bool {
        self.pooler == Pooler::None && effect != Effect::Clean
    }
}

/// Whether the text begins by committing. A script that only ends in `COMMIT` can spend any time on
/// what comes before, so it stays open to a cancel.
#[inline]
fn is_commit(sql: &[u8]) -> bool {
    sql == b"COMMIT" || (sql != b"BEGIN" && first_word_commits(sql))
}

fn first_word_commits(mut sql: &[u8]) -> bool {
    loop {
        sql = sql.trim_ascii_start();
        let comment_end = match sql {
            [b'-', b'-', ..] => sql.iter().position(|&byte| byte == b'\n'),
            [b'/', b'*', ..] => sql.windows(2).position(|pair| pair == b"*/").map(|at| at + 2),
            _ => None,
        };
        let Some(end) = comment_end else { break };
        sql = &sql[end..];
    }
    let word = sql.split(|byte| !byte.is_ascii_alphabetic()).next().unwrap_or_default();
    word.eq_ignore_ascii_case(b"commit") || word.eq_ignore_ascii_case(b"end")
}
