//! The page's sections on nodes, grouped by the name of their pool.

use std::collections::BTreeMap;

use maud::{Markup, html};

use crate::cluster::{Cluster, Name, Node, NodeId, Timestamp, Usage};
use crate::decide::objective::Objective;
use crate::decide::place::{self, NodeSettings};
use crate::decide::value::NodeState;
use crate::live::admin::forecast::forecast;
use crate::live::admin::format::percent;

/// The pools share this many cards by their size. Every node has a square besides.
const CARDS: usize = 80;
const MIN_CARDS_PER_POOL: usize = 4;
const SPARE_NODES_SHOWN: usize = 12;

pub struct Pools<'a> {
    /// Each pool's hottest node comes first.
    by_name: BTreeMap<Option<&'a Name>, Vec<Card<'a>>>,
    nodes: usize,
    summary: String,
}

struct Card<'a> {
    node: &'a Node,
    settings: NodeSettings,
    /// `None` without fresh metrics.
    state: Option<NodeState>,
    forecast: f32,
    is_spare: bool,
}

impl<'a> Card<'a> {
    fn of(cluster: &'a Cluster, id: NodeId, placement: &place::Settings, now: Timestamp) -> Self {
        let node = cluster.node(id);
        Self {
            node,
            settings: placement.on(node),
            state: (cluster.is_measured(node, now)).then(|| NodeState::of(cluster, node, now)),
            forecast: forecast(node, now),
            is_spare: cluster.is_spare(id),
        }
    }

    fn is_overloaded(&self) -> bool {
        self.state
            .is_some_and(|it| self.settings.overload(&it).is_some())
    }

    fn shade(&self, cpu: f32) -> &'static str {
        match cpu {
            _ if cpu > self.settings.cpu_ceiling.get() => "hot",
            0.7.. => "warm",
            0.4.. => "mild",
            _ => "cool",
        }
    }

    fn square(&self) -> Markup {
        let name = &self.node.spec().name;
        html! {
            @match self.state {
                Some(state) => i class=(if self.is_overloaded() { "hot" } else { self.shade(state.cpu()) }) title={ (name) ": CPU " (percent(state.cpu())) ", memory " (percent(state.memory())) } {},
                None => i.unmeasured title={ (name) ": no metrics" } {},
            }
        }
    }

    fn render(&self) -> Markup {
        let tags = [
            (self.is_spare, "being emptied"),
            (!self.node.is_open(), "closed"),
            (self.node.is_spot(), "spot"),
        ];
        html! {
            .node {
                .name { (self.node.spec().name) @for (_, tag) in tags.iter().filter(|it| it.0) { " " span.tag { (tag) } } }
                .cells {
                    @if let Some(state) = self.state {
                        div class=(self.shade(state.cpu())) title={ "memory " (percent(state.memory())) } { (percent(state.cpu())) small { "now" } }
                        div class=(self.shade(self.forecast)) { (percent(self.forecast)) small { "1 h peak" } }
                    } @else {
                        .unmeasured { "?" small { "no metrics" } }
                    }
                    .bars { @for (label, bar) in ["CPU", "memory"].into_iter().zip(bars([self])) { small { (label) } (bar) } }
                }
            }
        }
    }
}

/// For CPU and for memory, what the nodes use beside what is requested of them.
fn bars<'a>(cards: impl IntoIterator<Item = &'a Card<'a>>) -> [Markup; 2] {
    let [mut used, mut capacity, mut requested, mut allocatable] = [Usage::default(); 4];
    for card in cards {
        requested += card.node.requested().into();
        allocatable += card.node.allocatable().into();
        if let Some(state) = card.state {
            used += state.load.usage();
            capacity += state.capacity;
        }
    }
    let parts: [fn(Usage) -> f32; 2] = [|it| it.cpu, |it| it.memory];
    parts.map(|part| {
        let used = (part(capacity) > 0.0).then(|| part(used) / part(capacity));
        let requested = part(requested) / part(allocatable).max(f32::MIN_POSITIVE);
        let width = |share: f32| format!("width:{}", percent(share.min(1.0)));
        html! {
            .gauge {
                .bar { .requested style=(width(requested)) {} .used style=(width(used.unwrap_or(0.0))) {} }
                span { (used.map_or("?".into(), percent)) " / " (percent(requested)) }
            }
        }
    })
}

fn title(name: Option<&Name>) -> &str {
    name.map_or("No named pool", |name| name)
}

impl<'a> Pools<'a> {
    pub fn of(cluster: &'a Cluster, placement: &place::Settings, now: Timestamp) -> Self {
        let mut by_name = BTreeMap::<_, Vec<_>>::new();
        for (id, node) in cluster.nodes() {
            let cards = by_name.entry(node.pool_name()).or_default();
            cards.push(Card::of(cluster, id, placement, now));
        }
        let heat = |card: &Card| {
            let overloaded = f32::from(u8::from(card.is_overloaded()));
            card.state.map_or(0.9, |state| overloaded + state.cpu())
        };
        for cards in by_name.values_mut() {
            let name = |card: &Card<'a>| &card.node.spec().name;
            cards.sort_by(|a, b| heat(b).total_cmp(&heat(a)).then(name(a).cmp(name(b))));
        }
        let nodes = cluster.nodes().count();
        let summary = format!(
            "{nodes} nodes at a mean CPU use of {}, with a standard deviation of {:.0} points.",
            percent(cluster.totals().utilization()),
            100.0 * cluster.imbalance(now)
        );
        Self {
            by_name,
            nodes,
            summary,
        }
    }

    pub fn overview(&self) -> Markup {
        let mut spare = Vec::from_iter(self.by_name.values().flatten().filter(|it| it.is_spare));
        spare.sort_by_key(|card| std::cmp::Reverse(card.node.workload_pods()));
        let describe = |card: &&Card| match card.node.workload_pods() {
            0 => format!("{} (empty)", card.node.spec().name),
            pods => format!("{} ({pods} to move)", card.node.spec().name),
        };
        let listed = Vec::from_iter(spare.iter().take(SPARE_NODES_SHOWN).map(describe));
        let packs = |cards: &[Card]| cards[0].settings.objective == Objective::Pack;
        html! {
            h2 { "Pools" }
            p.quiet { (self.summary) }
            table {
                tr { th { "Pool" } th { "Nodes" } th { "CPU used / requested" } th { "Memory used / requested" } th { "Past a ceiling" } th { "Objective" } }
                @for (&name, cards) in &self.by_name {
                    tr {
                        td { (title(name)) }
                        td { (cards.len()) }
                        @for bar in bars(cards) { td { (bar) } }
                        td { (cards.iter().filter(|it| it.is_overloaded()).count()) }
                        td { @if packs(cards) { "pack" } @else { "balance" } }
                    }
                }
            }
            @if !spare.is_empty() {
                p {
                    "Being emptied, for a node autoscaler to remove: " (listed.join(", "))
                    @if spare.len() > listed.len() { ", and " (spare.len() - listed.len()) " more" } "."
                }
            } @else if self.by_name.values().any(|cards| packs(cards)) {
                p { "No node is being emptied. A node is spare only if all of its pods may move, and its pool has room for them by requests and by use." }
            }
        }
    }

    pub fn nodes(&self) -> Markup {
        html! {
            @for (&name, cards) in &self.by_name {
                @let shown = (CARDS * cards.len() / self.nodes).max(MIN_CARDS_PER_POOL);
                h2 { "Nodes: " (title(name)) }
                @if cards.len() > shown {
                    .squares { @for card in cards { (card.square()) } }
                    p.quiet { "The hottest " (shown) " of " (cards.len()) ", with used / requested:" }
                } @else {
                    p.quiet { "The hottest first, with used / requested:" }
                }
                .nodes { @for card in cards.iter().take(shown) { (card.render()) } }
            }
        }
    }
}
