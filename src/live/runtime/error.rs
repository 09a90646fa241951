//! Errors from the API server, as people should read them.

use std::error::Error;

use kube::core::Status;

/// An error with its causes. kube would add the debug form of the API server's whole answer.
pub fn describe(error: &(dyn Error + 'static)) -> String {
    let mut causes = Vec::new();
    for cause in anyhow::Chain::new(error) {
        if let Some(status) = status(cause) {
            causes.push(status.message.clone());
            break;
        }
        causes.push(cause.to_string());
    }
    causes.join(": ")
}

/// Whether another writer was first. The object only has to be read again.
pub fn is_lost_race(error: &anyhow::Error) -> bool {
    let mut statuses = error.chain().filter_map(status);
    statuses.any(|status| status.is_conflict() || status.is_already_exists())
}

pub fn is_not_found(error: &anyhow::Error) -> bool {
    error.chain().filter_map(status).any(|it| it.code == 404)
}

/// Whether the API server no longer has the object of this name.
pub fn is_deleted(error: &anyhow::Error, plural: &str, name: &str) -> bool {
    let not_found = error.chain().filter_map(status).filter(|it| it.code == 404);
    let mut details = not_found.filter_map(|it| it.details.as_ref());
    details.any(|it| it.kind == plural && it.name == name)
}

fn status<'a>(error: &'a (dyn Error + 'static)) -> Option<&'a Status> {
    match error.downcast_ref()? {
        kube::Error::Api(status) => Some(status),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn refusal(reason: &str, code: u16) -> kube::Error {
        let status = Status::failure("the server's words", reason).with_code(code);
        kube::Error::Api(status.boxed())
    }

    #[test]
    fn a_refusal_reads_as_the_api_servers_message() {
        let wrapped = anyhow::Error::from(refusal("Forbidden", 403)).context("cannot list");
        assert_eq!(describe(&*wrapped), "cannot list: the server's words");
    }

    #[test]
    fn only_a_conflict_or_an_earlier_creation_is_a_lost_race() {
        let is_race = |(reason, code)| {
            is_lost_race(&anyhow::Error::from(refusal(reason, code)).context("cannot write"))
        };
        let answers = [
            ("Conflict", 409),
            ("AlreadyExists", 409),
            ("Forbidden", 403),
        ];
        assert_eq!(answers.map(is_race), [true, true, false]);
    }
}
