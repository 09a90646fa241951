//! Call graphs: which service of an application calls which, and how often.

use std::collections::BTreeMap;
use std::io::BufRead;
use std::path::Path;

use super::input::{ExpansionBudget, decode};
use super::trace::cells::{Notation, quoted};
use super::trace::resample::MAX_NAME_BYTES;
use super::trace::table::{Row, Table};
use super::trace::{ParseError, TraceError, read_file};
use crate::decide::scale::graph::{Call, CallGraph};

const COLUMNS: [&str; 4] = ["application", "caller", "callee", "calls"];
/// The caller that stands for requests from outside.
const USER: &[u8] = b"USER";
const MAX_ROWS: usize = 100_000;
const MAX_SERVICES: usize = 200;
/// The allowed number of calls, both per request of the caller and per request of the application.
const CALLS: std::ops::RangeInclusive<f32> = 1e-6..=1e6;

#[derive(Debug, PartialEq)]
pub struct Application {
    /// Callers come before their callees, and every service is called.
    pub services: Vec<Callee>,
}

#[derive(Debug, Default, PartialEq)]
pub struct Callee {
    /// Calls from outside for each request of the application.
    pub from_users: f32,
    /// Each caller, and its calls for each request that it serves.
    pub callers: Vec<(usize, f32)>,
}

type Name = Vec<u8>;
/// Call counts, keyed by caller and callee. The caller `None` is the user.
type Edges = BTreeMap<(Option<Name>, Name), f32>;

impl Application {
    /// Reads a plain or gzipped CSV file. Applications come in order of name.
    pub fn read_all(path: &Path) -> Result<Vec<Self>, TraceError> {
        read_file(path, Self::parse_all)
    }

    fn parse_all(input: impl BufRead) -> Result<Vec<Self>, ParseError> {
        let budget = ExpansionBudget::default();
        let mut table = Table::open(decode(input, &budget)?, COLUMNS)?;
        let (mut notation, mut rows) = (Notation::default(), 0);
        let mut applications = BTreeMap::<Name, Edges>::new();
        while let Some(Row { line, cells }) = table.next_row()? {
            let [application, caller, callee, calls] = cells;
            let refuse = |cause: String| Err(ParseError::Line { line, cause });
            rows += 1;
            if rows > MAX_ROWS {
                return refuse(format!("more than the limit of {MAX_ROWS} rows"));
            }
            let is_name = |name: &[u8]| (1..=MAX_NAME_BYTES).contains(&name.len());
            if ![application, caller, callee].into_iter().all(is_name) {
                return refuse(format!(
                    "the application, the caller and the callee each need a name of 1 to {MAX_NAME_BYTES} bytes"
                ));
            }
            let text = String::from_utf8_lossy(calls);
            let calls = notation.quantity(&text, line).map(|calls| calls as f32);
            let Some(calls) = calls.filter(|calls| CALLS.contains(calls)) else {
                return refuse(format!(
                    "calls {} is not a number from 1e-6 to 1e6",
                    quoted(&text)
                ));
            };
            let caller = (!caller.eq_ignore_ascii_case(USER)).then(|| caller.to_vec());
            let edges = applications.entry(application.to_vec()).or_default();
            if *edges.entry((caller, callee.to_vec())).or_insert(calls) != calls {
                return refuse("an earlier line gives this call another count".into());
            }
        }
        notation.check_consistent()?;
        if applications.is_empty() {
            return Err(ParseError::File("no rows below the header".into()));
        }
        let build = |(name, edges): (&Name, &Edges)| {
            Self::of(edges)
                .map_err(|cause| ParseError::File(format!("application {}: {cause}", shown(name))))
        };
        applications.iter().map(build).collect()
    }

    fn of(edges: &Edges) -> Result<Self, String> {
        let mut names: Vec<_> = edges.keys().map(|(_, callee)| callee).collect();
        names.sort();
        names.dedup();
        if names.len() > MAX_SERVICES {
            return Err(format!("more than {MAX_SERVICES} services"));
        }
        let index = |name: &Name| {
            names.binary_search(&name).map_err(|_| {
                format!(
                    "nothing calls {}; the entry needs the caller USER",
                    shown(name)
                )
            })
        };
        let mut calls = Vec::new();
        for ((caller, callee), &count) in edges {
            calls.push((
                caller.as_ref().map(index).transpose()?,
                index(callee)?,
                count,
            ));
        }
        let inner = calls.iter().filter_map(|&(caller, callee, _)| {
            Some(Call {
                caller: caller?,
                callee,
            })
        });
        let (graph, cyclic) = CallGraph::new(names.len(), inner);
        if let Some(call) = cyclic.first() {
            let [caller, callee] = [call.caller, call.callee].map(|at| shown(names[at]));
            return Err(format!("the call from {caller} to {callee} closes a cycle"));
        }

        let mut places = vec![0; names.len()];
        for (place, service) in graph.callers_first().enumerate() {
            places[service] = place;
        }
        let mut services: Vec<_> = names.iter().map(|_| Callee::default()).collect();
        for (caller, callee, count) in calls {
            let service = &mut services[places[callee]];
            match caller {
                Some(caller) => service.callers.push((places[caller], count)),
                None => service.from_users = count,
            }
        }
        let application = Self { services };
        if !application
            .visits()
            .iter()
            .all(|visits| CALLS.contains(visits))
        {
            return Err("calls multiply to less than 1e-6 or more than 1e6 for one request".into());
        }
        Ok(application)
    }

    /// The calls that each service gets for one request of the application.
    pub fn visits(&self) -> Vec<f32> {
        let mut visits: Vec<f32> = Vec::new();
        for service in &self.services {
            let callers = service.callers.iter();
            let relayed: f32 = callers.map(|&(caller, calls)| calls * visits[caller]).sum();
            visits.push(service.from_users + relayed);
        }
        visits
    }
}

fn shown(name: &[u8]) -> String {
    quoted(&String::from_utf8_lossy(name))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn parse(rows: &str) -> Result<Vec<Application>, ParseError> {
        Application::parse_all(format!("application,caller,callee,calls\n{rows}").as_bytes())
    }

    #[test]
    fn calls_multiply_along_the_edges_in_any_order_of_rows() {
        let clean =
            parse("shop,USER,web,1\nshop,web,cart,2\nshop,cart,db,3\nshop,web,db,1").unwrap();
        assert_eq!(clean[0].visits(), [1.0, 2.0, 7.0]);
        let shuffled = "shop,web,db,1\r\n\r\nshop,cart,db,3\r\nshop,user,web,1\r\nshop,web,cart,2\r\nshop,web,db,1";
        assert_eq!(parse(shuffled).unwrap(), clean);
    }

    #[test]
    fn a_fault_is_named() {
        for (rows, cause) in [
            ("a,web,db,1", "nothing calls \"web\""),
            (
                "a,USER,x,1\na,x,y,1\na,y,x,1",
                "from \"y\" to \"x\" closes a cycle",
            ),
            ("a,USER,x,0", "line 2: calls \"0\""),
            ("a,USER,x,1\na,USER,x,2", "line 3: an earlier line"),
            ("a,USER,x,1e6\na,x,y,1e6", "multiply"),
            ("a,,x,1", "need a name"),
            ("", "no rows"),
        ] {
            let message = parse(rows).unwrap_err().to_string();
            assert!(message.contains(cause), "{message}");
        }
    }

    proptest! {
        #![proptest_config(crate::properties::seeded())]

        #[test]
        fn whatever_is_read_has_callers_first(rows in "a,USER,p,1\n(a,[p-s],[q-t],[1-3]\n){0,5}") {
            for application in parse(&rows).into_iter().flatten() {
                for (index, service) in application.services.iter().enumerate() {
                    prop_assert!(service.callers.iter().all(|&(caller, _)| caller < index));
                }
            }
        }
    }
}
