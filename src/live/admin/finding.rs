//! The result of one of `doctor`'s checks.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    Ok,
    Warn,
    Fail,
}

#[derive(Deserialize, Serialize)]
pub struct Finding {
    pub check: String,
    pub verdict: Severity,
    pub detail: String,
    pub remedy: Option<String>,
}

/// The name of a check, from which its finding is made.
#[derive(Clone, Copy)]
pub struct Check(pub &'static str);

impl Check {
    pub fn ok(self, detail: impl Into<String>) -> Finding {
        Finding {
            check: self.0.into(),
            verdict: Severity::Ok,
            detail: detail.into(),
            remedy: None,
        }
    }

    pub fn warn(self, detail: impl Into<String>, remedy: impl Into<String>) -> Finding {
        Finding {
            verdict: Severity::Warn,
            remedy: Some(remedy.into()),
            ..self.ok(detail)
        }
    }

    pub fn fail(self, detail: impl Into<String>, remedy: impl Into<String>) -> Finding {
        Finding {
            verdict: Severity::Fail,
            ..self.warn(detail, remedy)
        }
    }
}
