//! What nodes cost an hour, from a small CSV file. docs/advise.md describes it.

use std::collections::BTreeMap;
use std::io::{BufRead, Read};
use std::path::Path;

use super::input::{ExpansionBudget, decode};
use super::trace::cells::{Notation, quoted};
use super::trace::table::{Row, Table};
use super::trace::{ParseError, TraceError, read_file};
use crate::cluster::{NodeSpec, Usage};

const MAX_BYTES: u64 = 4 << 20;
const MAX_PRICE: f64 = 1e9;
const GIB: f64 = (1 << 30) as f64;
const CURRENCY_SIGNS: [char; 6] = ['$', '€', '£', '¥', '₹', '₩'];

#[derive(Debug, Default)]
pub struct Prices {
    /// A row without a capacity type holds for both.
    hourly: BTreeMap<(Item, Option<CapacityType>), f64>,
    /// The sign that the file writes its prices with, if any.
    pub currency: Option<char>,
}

#[derive(Clone, Debug, Eq, Ord, PartialEq, PartialOrd)]
enum Item {
    Core,
    Gib,
    /// In lower case.
    InstanceType(String),
}

#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
enum CapacityType {
    OnDemand,
    Spot,
}

impl Prices {
    pub fn read(path: &Path) -> Result<Self, TraceError> {
        read_file(path, Self::parse)
    }

    /// By its instance type, or else by its allocatable cores and memory.
    pub fn hourly(&self, node: &NodeSpec) -> Option<f64> {
        self.by_type(node).or_else(|| self.by_rates(node))
    }

    /// In a file that prices instance types, that may be a slip of the pen.
    pub fn falls_back_to_rates(&self, node: &NodeSpec) -> bool {
        let has_types = (self.hourly.keys()).any(|(item, _)| matches!(item, Item::InstanceType(_)));
        has_types && self.by_type(node).is_none() && self.by_rates(node).is_some()
    }

    fn by_type(&self, node: &NodeSpec) -> Option<f64> {
        self.price(
            Item::InstanceType(node.instance_type()?.to_lowercase()),
            node,
        )
    }

    fn by_rates(&self, node: &NodeSpec) -> Option<f64> {
        let Usage { cpu, memory } = node.allocatable.into();
        let [core, gib] = [Item::Core, Item::Gib].map(|item| self.price(item, node));
        Some(core? * f64::from(cpu) + gib? * f64::from(memory) / GIB)
    }

    fn price(&self, item: Item, node: &NodeSpec) -> Option<f64> {
        let capacity_type = if node.is_spot() {
            CapacityType::Spot
        } else {
            CapacityType::OnDemand
        };
        let own = self.hourly.get(&(item.clone(), Some(capacity_type)));
        own.or(self.hourly.get(&(item, None))).copied()
    }

    fn parse(input: impl BufRead) -> Result<Self, ParseError> {
        let (budget, mut text) = (ExpansionBudget::default(), Vec::new());
        (decode(input, &budget)?.take(MAX_BYTES + 1)).read_to_end(&mut text)?;
        if text.len() as u64 > MAX_BYTES {
            return Err(ParseError::File("larger than the limit of 4 MiB".into()));
        }
        let prices = match Table::open(&text[..], ["instance_type", "price", "capacity_type"]) {
            Ok(table) => Self::of(table)?,
            Err(_) => Self::of(Table::open(&text[..], ["instance_type", "price"])?)?,
        };
        let has = |item| prices.hourly.keys().any(|(listed, _)| *listed == item);
        let cause = if prices.hourly.is_empty() {
            "it has no prices"
        } else if has(Item::Core) != has(Item::Gib) {
            "rates need a row for `core` and a row for `GiB`"
        } else {
            return Ok(prices);
        };
        Err(ParseError::File(cause.into()))
    }

    fn of<const N: usize>(mut table: Table<&[u8], N>) -> Result<Self, ParseError> {
        let (mut prices, mut notation) = (Self::default(), Notation::default());
        while let Some(Row { line, cells }) = table.next_row()? {
            let [item, price, capacity_type] = [0, 1, 2].map(|column| {
                String::from_utf8_lossy(cells.get(column).copied().unwrap_or_default())
            });
            let mut add = || {
                let key = (Item::parse(&item)?, CapacityType::parse(&capacity_type)?);
                let price = prices.parse_price(&price, &mut notation, line)?;
                match prices.hourly.insert(key, price) {
                    Some(earlier) if earlier != price => Err(format!(
                        "{} already has the price {earlier}; a column capacity_type tells spot from on-demand",
                        quoted(&item)
                    )),
                    _ => Ok(()),
                }
            };
            add().map_err(|cause| ParseError::Line { line, cause })?;
        }
        notation.check_consistent()?;
        Ok(prices)
    }

    fn parse_price(
        &mut self,
        cell: &str,
        notation: &mut Notation,
        line: u64,
    ) -> Result<f64, String> {
        if let Some(sign) = cell.chars().find(|it| CURRENCY_SIGNS.contains(it))
            && *self.currency.get_or_insert(sign) != sign
        {
            return Err(format!(
                "{} is in another currency than the prices before it",
                quoted(cell)
            ));
        }
        let number = cell.trim_matches(CURRENCY_SIGNS).trim();
        // A quantity's suffix, such as `m`, means nothing in a price.
        let price = notation.quantity(number, line);
        let price = price
            .filter(|it| !number.ends_with(char::is_alphabetic) && (0.0..=MAX_PRICE).contains(it));
        price.ok_or_else(|| {
            format!(
                "price {} is not an hourly price such as 0.384",
                quoted(cell)
            )
        })
    }
}

impl Item {
    fn parse(cell: &str) -> Result<Self, String> {
        let name = cell.to_lowercase();
        let is_label_value = |c: char| c.is_ascii_alphanumeric() || "-_.".contains(c);
        match &*name {
            "core" | "cpu" | "vcpu" => Ok(Self::Core),
            "gib" | "memory" => Ok(Self::Gib),
            _ if !name.is_empty() && name.chars().all(is_label_value) => {
                Ok(Self::InstanceType(name))
            }
            _ => Err(format!(
                "{} is not an instance type, `core` or `GiB`",
                quoted(cell)
            )),
        }
    }
}

impl CapacityType {
    fn parse(cell: &str) -> Result<Option<Self>, String> {
        match &*cell.to_lowercase().replace(['-', '_', ' '], "") {
            "" => Ok(None),
            "ondemand" | "regular" => Ok(Some(Self::OnDemand)),
            "spot" | "preemptible" => Ok(Some(Self::Spot)),
            _ => Err(format!(
                "capacity_type {} is neither on-demand nor spot",
                quoted(cell)
            )),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cluster::Resources;

    fn node(instance_type: &str, capacity_type: &str) -> NodeSpec {
        let labels = [
            ("node.kubernetes.io/instance-type", instance_type),
            ("karpenter.sh/capacity-type", capacity_type),
        ];
        let allocatable = Resources {
            millicores: 4000,
            bytes: 8 << 30,
        };
        NodeSpec {
            labels: labels.into_iter().collect(),
            ..NodeSpec::new("a", allocatable)
        }
    }

    #[test]
    fn a_node_is_priced_by_its_type_and_capacity_or_else_by_rates() {
        let text = "\u{feff}Price;Instance type;Capacity type\r\n0,5 €;M6i.large;On-Demand\r\n0,25 €;m6i.large;spot\r\n\
                    0,5 €;c6i.large;on_demand\r\n0,25;core;\r\n0,125;GiB;\r\n";
        let prices = Prices::parse(text.as_bytes()).unwrap();
        let hourly =
            |instance_type, capacity_type| prices.hourly(&node(instance_type, capacity_type));
        assert_eq!(hourly("m6i.large", "on-demand"), Some(0.5));
        assert_eq!(hourly("m6i.large", "spot"), Some(0.25));
        assert_eq!(hourly("c6i.large", "spot"), Some(2.0));
        assert_eq!(prices.currency, Some('€'));
        assert!(prices.falls_back_to_rates(&node("c6i.large", "spot")));
        assert!(!prices.falls_back_to_rates(&node("m6i.large", "spot")));

        let only_types = Prices::parse(&b"instance_type,price\nm6i.large,1"[..]).unwrap();
        assert_eq!(only_types.hourly(&node("m6i.large", "spot")), Some(1.0));
        assert_eq!(only_types.hourly(&node("other", "spot")), None);
    }

    #[test]
    fn a_doubtful_file_is_refused_with_its_line() {
        for (rows, cause) in [
            ("", "it has no prices"),
            ("a,1\nA,2", "line 3: \"A\" already has the price 1"),
            ("a,$1\nb,€1", "line 3: \"€1\" is in another currency"),
            ("a,30m", "line 2: price \"30m\""),
            ("a,-1", "line 2: price \"-1\""),
            ("a,NaN", "line 2: price \"NaN\""),
            ("a,", "line 2: price \"\""),
            ("a,\"1,006\"", "may mark decimals or thousands"),
            ("core,1", "a row for `GiB`"),
            (",1", "is not an instance type"),
        ] {
            let text = format!("instance_type,price\n{rows}");
            let error = Prices::parse(text.as_bytes()).unwrap_err().to_string();
            assert!(error.contains(cause), "{rows}: {error}");
        }
    }
}
