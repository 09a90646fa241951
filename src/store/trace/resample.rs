//! Turns samples in any order and at any spacing into series with one value a step.

use std::time::Duration;

use rustc_hash::FxHashMap;

use super::ParseError;
use super::cells::quoted;
use crate::cluster::Usage;

/// After a longer gap the workload is assumed to have stopped, and a new series starts.
const MAX_GAP: Duration = Duration::from_secs(24 * 3600);
/// Bounds memory, for the rows of a file and for the values after gaps are filled.
const MAX_VALUES: usize = 50_000_000;
const MAX_WORKLOADS: usize = 1_000_000;
/// One workload's rows are copied as they grow and as they are sorted, which doubles their memory.
const MAX_ROWS_PER_WORKLOAD: usize = 16_000_000;
/// Each series has its own copy of the name.
const MAX_SERIES: usize = 2 * MAX_WORKLOADS;
pub const MAX_NAME_BYTES: usize = 512;

/// What a trace holds for each name and time.
pub trait Value: Copy + Default + PartialEq {
    /// What a series belongs to, such as "workload", for error messages.
    const SUBJECT: &str;

    fn mean(samples: &[Sample<Self>]) -> Self;
}

#[derive(Clone, Copy)]
pub struct Sample<V> {
    pub millis: i64,
    pub value: V,
    pub line: u64,
}

#[derive(Default)]
pub struct Samples<V> {
    /// Names stay bytes, so that two which are not valid UTF-8 cannot merge.
    by_workload: FxHashMap<Box<[u8]>, Vec<Sample<V>>>,
    count: usize,
}

impl<V: Value> Samples<V> {
    pub fn add(&mut self, workload: &[u8], sample: Sample<V>) -> Result<(), String> {
        self.count += 1;
        if self.count > MAX_VALUES {
            return Err(format!("more than the limit of {MAX_VALUES} rows"));
        }
        if let Some(samples) = self.by_workload.get_mut(workload) {
            if samples.len() == MAX_ROWS_PER_WORKLOAD {
                return Err(format!(
                    "more than the limit of {MAX_ROWS_PER_WORKLOAD} rows for one {}",
                    V::SUBJECT
                ));
            }
            samples.push(sample);
        } else if !is_workload_name(workload) {
            return Err(format!(
                "the {} needs a name of 1 to {MAX_NAME_BYTES} bytes, with no control characters",
                V::SUBJECT
            ));
        } else if self.by_workload.len() == MAX_WORKLOADS {
            return Err(format!(
                "more than the limit of {MAX_WORKLOADS} {}s",
                V::SUBJECT
            ));
        } else {
            self.by_workload.insert(workload.into(), vec![sample]);
        }
        Ok(())
    }

    /// A step holds the mean of its samples; one without samples repeats the step before.
    pub fn resample<S>(
        self,
        step: Duration,
        series_of: impl Fn(String, Vec<V>) -> S,
    ) -> Result<Vec<S>, ParseError> {
        if self.count == 0 {
            return Err(ParseError::File("no rows below the header".into()));
        }
        let step_millis = (step.as_millis() as i64).max(1);
        let step_of = |sample: &Sample<V>| sample.millis.div_euclid(step_millis);
        let unbroken =
            |a: &Sample<V>, b: &Sample<V>| b.millis - a.millis <= MAX_GAP.as_millis() as i64;

        let mut workloads: Vec<_> = self.by_workload.into_iter().collect();
        workloads.sort_unstable_by(|a, b| a.0.cmp(&b.0));
        let mut values = 0;
        let mut runs = 0;
        for (name, samples) in &mut workloads {
            sort_and_dedup(name, samples)?;
            let span = |run: &[Sample<V>]| step_of(&run[run.len() - 1]) - step_of(&run[0]) + 1;
            values += samples.chunk_by(unbroken).map(span).sum::<i64>();
            runs += samples.chunk_by(unbroken).count();
            if runs > MAX_SERIES {
                return Err(ParseError::File(format!(
                    "more than the limit of {MAX_SERIES} series; a gap of over a day starts a new one"
                )));
            }
            if values > MAX_VALUES as i64 {
                return Err(ParseError::File(format!(
                    "more than the limit of {MAX_VALUES} values at a step of {step:?}; use a shorter period or fewer {}s",
                    V::SUBJECT
                )));
            }
        }

        let mut series = Vec::new();
        for (name, samples) in workloads {
            for run in samples.chunk_by(unbroken) {
                let mut values: Vec<V> = Vec::new();
                for within_step in run.chunk_by(|a, b| step_of(a) == step_of(b)) {
                    if let Some(&last) = values.last() {
                        values.resize((step_of(&within_step[0]) - step_of(&run[0])) as usize, last);
                    }
                    values.push(V::mean(within_step));
                }
                values.shrink_to_fit();
                let workload = String::from_utf8_lossy(&name).into_owned();
                series.push(series_of(workload, values));
            }
        }
        Ok(series)
    }
}

pub fn is_workload_name(name: &[u8]) -> bool {
    (1..=MAX_NAME_BYTES).contains(&name.len()) && !name.iter().any(u8::is_ascii_control)
}

fn sort_and_dedup<V: Value>(
    workload: &[u8],
    samples: &mut Vec<Sample<V>>,
) -> Result<(), ParseError> {
    samples.sort_by_key(|sample| sample.millis);
    samples.dedup_by(|a, b| a.millis == b.millis && a.value == b.value);
    match samples
        .windows(2)
        .find(|pair| pair[0].millis == pair[1].millis)
    {
        None => Ok(()),
        Some(pair) => Err(ParseError::Line {
            line: pair[1].line,
            cause: format!(
                "{} {} has other values for the same time on line {}; give each replica its own name",
                V::SUBJECT,
                quoted(&String::from_utf8_lossy(workload)),
                pair[0].line
            ),
        }),
    }
}

pub fn mean_of<V>(samples: &[Sample<V>], part: fn(&V) -> f32) -> f32 {
    let parts = samples.iter().map(|sample| f64::from(part(&sample.value)));
    (parts.sum::<f64>() / samples.len() as f64) as f32
}

impl Value for Usage {
    const SUBJECT: &str = "workload";

    fn mean(samples: &[Sample<Self>]) -> Self {
        Self {
            cpu: mean_of(samples, |usage| usage.cpu),
            memory: mean_of(samples, |usage| usage.memory),
        }
    }
}
