//! What an agent has learned over hours and days, as bytes that a later leader or release can read.
//!
//! The last minutes' load is left out, since it would be out of date. A field's tag and meaning never change.

use prost::Message;

use super::Agent;
use super::daily::Rise;
use super::latency::LatencyCurve;
use crate::cluster::Timestamp;

/// Far above any real figure, and far below where products of them overflow.
const MAX_MAGNITUDE: f32 = 1e15;
const MAX_RISES: usize = 288;

#[derive(Message)]
struct Snapshot {
    #[prost(float, repeated, tag = "1")]
    products: Vec<f32>,
    #[prost(float, optional, tag = "2")]
    error_variance: Option<f32>,
    #[prost(float, repeated, tag = "3")]
    needs: Vec<f32>,
    #[prost(uint32, tag = "4")]
    rounds: u32,
    #[prost(message, repeated, tag = "5")]
    rises: Vec<StoredRise>,
    #[prost(int64, optional, tag = "6")]
    watched_since_millis: Option<i64>,
    #[prost(float, repeated, tag = "7")]
    curve: Vec<f32>,
    #[prost(float, optional, tag = "8")]
    cost_of_request: Option<f32>,
    #[prost(float, tag = "9")]
    share_of_stalls: f32,
    #[prost(float, tag = "10")]
    missed: f32,
}

#[derive(Message)]
struct StoredRise {
    #[prost(uint32, tag = "1")]
    slot: u32,
    #[prost(uint32, tag = "2")]
    days: u32,
    #[prost(float, tag = "3")]
    load: f32,
}

impl Agent {
    pub fn snapshot(&self) -> Vec<u8> {
        let rise = |rise: &Rise| StoredRise {
            slot: rise.slot as u32,
            days: rise.days.into(),
            load: rise.load,
        };
        let curve = self.curve.map(|it| {
            [
                it.mean_congestion,
                it.mean_log_seconds,
                it.variance,
                it.covariance,
            ]
        });
        let snapshot = Snapshot {
            products: self.predictor.products.as_flattened().to_vec(),
            error_variance: self.predictor.variance,
            needs: self.headroom.needs.to_vec(),
            rounds: self.headroom.rounds,
            rises: self.daily.rises.iter().map(rise).collect(),
            watched_since_millis: self.daily.watched_since.map(Timestamp::millis),
            curve: curve.into_iter().flatten().collect(),
            cost_of_request: self.demand.cost_of_request,
            share_of_stalls: self.stalls.share,
            missed: self.headroom.missed,
        };
        snapshot.encode_to_vec()
    }

    /// `None` for bytes that no agent could have written.
    pub fn restore(bytes: &[u8]) -> Option<Self> {
        let stored = Snapshot::decode(bytes).ok().filter(Snapshot::is_sound)?;
        let mut agent = Self::default();
        let products = stored.products.as_chunks().0.try_into().ok()?;
        (agent.predictor).restore(products, stored.error_variance, stored.rounds);
        agent.headroom.needs = stored.needs.try_into().ok()?;
        agent.headroom.rounds = stored.rounds;
        agent.headroom.missed = stored.missed;
        let rise = |rise: &StoredRise| Rise {
            slot: rise.slot.into(),
            days: rise.days as u8,
            load: rise.load,
        };
        agent.daily.rises = stored.rises.iter().map(rise).collect();
        agent.daily.watched_since = stored.watched_since_millis.map(Timestamp::from_millis);
        if let [mean_congestion, mean_log_seconds, variance, covariance] = stored.curve[..] {
            agent.curve = Some(LatencyCurve {
                mean_congestion,
                mean_log_seconds,
                variance,
                covariance,
            });
        }
        agent.demand.cost_of_request = stored.cost_of_request;
        agent.stalls.share = stored.share_of_stalls;
        Some(agent)
    }
}

impl Snapshot {
    fn is_sound(&self) -> bool {
        let loads = self.rises.iter().map(|rise| &rise.load);
        let mut amounts = (self.needs.iter().chain(loads))
            .chain([&self.missed])
            .chain(&self.error_variance)
            .chain(&self.cost_of_request);
        let is_curve = match self.curve[..] {
            [congestion, log_seconds, variance, covariance] => {
                (0.0..4.0).contains(&congestion)
                    && log_seconds.abs() < 30.0
                    && (0.0..100.0).contains(&variance)
                    && covariance.abs() < 100.0
            }
            _ => self.curve.is_empty(),
        };
        amounts.all(|amount| (0.0..MAX_MAGNITUDE).contains(amount))
            && self.products.iter().all(|it| it.abs() < MAX_MAGNITUDE)
            && self.rises.len() <= MAX_RISES
            && (0.0..=1.0).contains(&self.share_of_stalls)
            && is_curve
    }
}
