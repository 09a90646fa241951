//! Confines a tenant's query to the series of its own namespace.
//!
//! `Selector` adds the matcher, and leaves the rest of the text alone. A full parser then has to find that
//! matcher on every series selector of the result, so a fault in either lets nothing through.

use std::thread;

use anyhow::{Context, Result, anyhow, bail, ensure};
use promql_parser::label::{MatchOp, Matcher};
use promql_parser::parser::{Expr, VectorSelector, parse};
use serde::Deserialize;

use super::promql::Selector;
use crate::store::input::abridged;

/// The parser recurses, and a query can nest two thousand deep.
const PARSER_STACK_BYTES: usize = 64 << 20;

/// The label that holds a series' namespace.
#[derive(Clone, Debug, Deserialize, PartialEq)]
#[serde(try_from = "String")]
pub struct NamespaceLabel(String);

impl TryFrom<String> for NamespaceLabel {
    type Error = &'static str;

    fn try_from(name: String) -> Result<Self, Self::Error> {
        let is_name = name.starts_with(|c: char| c.is_ascii_alphabetic())
            && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
        (is_name.then_some(Self(name))).ok_or("expected the name of a label, such as namespace")
    }
}

impl NamespaceLabel {
    /// This blocks while it parses.
    pub fn confine(&self, query: &str, namespace: &str) -> Result<String> {
        // Servers and the parser disagree on where a comment or a raw string ends after these.
        let query = query.replace("\r\n", "\n");
        ensure!(
            !query.contains('\r') && !query.contains("\\`"),
            "a confined query may not hold a carriage return, or a backslash before a backtick"
        );
        let selector = Selector::try_from(format!("{}={namespace:?}", self.0));
        let confined = selector.map_err(|cause| anyhow!(cause))?.restrict(&query);
        // The parser would compile each regular expression, at a cost that the tenant chooses.
        let without_patterns = confined.replace("=~", "!=").replace("!~", "!=");
        let own = Matcher::new(MatchOp::Equal, &self.0, namespace);
        let parser = thread::Builder::new().stack_size(PARSER_STACK_BYTES);
        let checked = parser.spawn(move || match parse(&without_patterns) {
            Ok(expression) => check(&expression, &own),
            Err(cause) => bail!("a confined query must be plain PromQL: {}", abridged(cause)),
        })?;
        checked.join().ok().context("it cannot be parsed")??;
        Ok(confined)
    }
}

/// The crate's own walk skips the parameter of an aggregation, as in `topk(scalar(a), b)`.
fn check(expression: &Expr, own: &Matcher) -> Result<()> {
    let parts: Vec<&Expr> = match expression {
        Expr::VectorSelector(selector) => return check_selector(selector, own),
        Expr::MatrixSelector(range) => return check_selector(&range.vs, own),
        Expr::Call(call) if call.func.name == "info" => {
            bail!("info() reads series that no matcher confines")
        }
        Expr::Extension(_) => bail!("it is not plain PromQL"),
        Expr::Call(call) => call.args.args.iter().map(Box::as_ref).collect(),
        Expr::Aggregate(it) => (it.param.iter().chain([&it.expr]).map(Box::as_ref)).collect(),
        Expr::Binary(it) => vec![&it.lhs, &it.rhs],
        Expr::Unary(it) => vec![&it.expr],
        Expr::Paren(it) => vec![&it.expr],
        Expr::Subquery(it) => vec![&it.expr],
        Expr::NumberLiteral(_) | Expr::StringLiteral(_) => Vec::new(),
    };
    parts.into_iter().try_for_each(|part| check(part, own))
}

fn check_selector(selector: &VectorSelector, own: &Matcher) -> Result<()> {
    let matchers = &selector.matchers;
    ensure!(
        matchers.or_matchers.is_empty() && matchers.matchers.contains(own),
        "the selector {} cannot be confined to its namespace",
        abridged(selector.name.as_deref().unwrap_or("without a name"))
    );
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn confine(query: &str) -> Result<String> {
        NamespaceLabel("namespace".into()).confine(query, "shop")
    }

    #[test]
    fn every_selector_gets_the_namespace_beside_its_own_matchers() {
        // `§` marks where the matcher is expected.
        for expected in [
            "sum(rate(calls{§}[1m])) / on () group_left max_over_time(up{§}[5m:1m] offset 1h)",
            r#"topk(scalar(a{§}), {§,__name__=~".+", namespace="bank"})"#,
            "histogram_quantile(0.99, sum by (le) (b{§,c=~`(a{999}){999}`})) # a comment\n or vector(0)",
        ] {
            let query = expected.replace("{§}", "").replace("§,", "");
            let expected = expected.replace('§', r#"namespace="shop""#);
            assert_eq!(confine(&query).unwrap(), expected);
        }
    }

    #[test]
    fn what_could_read_other_series_is_refused() {
        for (query, cause) in [
            // The rewrite takes these metrics for keywords.
            ("sum(limit)", "limit cannot be confined"),
            ("topk(scalar(default), a)", "default cannot be confined"),
            (r#"a{b="1" or c="2"}"#, "a cannot be confined"),
            ("info(a)", "info"),
            ("a # \r or secret", "carriage return"),
            ("a{b=`\\`} or secret #`}", "backslash"),
            ("with (x = secret) x", "plain PromQL"),
            ("sum(", "plain PromQL"),
        ] {
            let refusal = confine(query).unwrap_err().to_string();
            assert!(refusal.contains(cause), "{query}: {refusal}");
        }
    }

    #[test]
    fn the_deepest_query_that_the_api_allows_is_parsed() {
        let nested = format!("{}a{}", "(".repeat(2047), ")".repeat(2047));
        assert!(confine(&nested).is_ok() && confine(&["a"; 2048].join("+")).is_ok());
    }
}
