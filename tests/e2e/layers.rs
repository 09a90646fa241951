//! The import rules of the code map in docs/reference/development.md.

use std::fs;
use std::path::Path;

use proc_macro2::{TokenStream, TokenTree};
use syn::visit::{self, Visit};
use syn::{Attribute, Item, ItemUse, UseTree, Visibility};

/// From the bottom up. A layer may import those in earlier rows, and not its neighbours in its own row.
const LAYERS: [&[&str]; 17] = [
    &["flags"],
    &["cluster"],
    &["decide"],
    &["model"],
    &["store"],
    &["sim"],
    &["advise", "train"],
    &["live::runtime"],
    &["live::api"],
    &["live::index"],
    &["live::sources"],
    &["live::models", "live::checkpoint"],
    &[
        "live::extender",
        "live::webhook",
        "live::rebalancer",
        "live::scaler",
        "live::recorder",
    ],
    &["live::admin"],
    &["live::config"],
    &["live::server"],
    &["sandbox"],
];
const TOP: &str = "cli";
const OFFLINE: [&str; 3] = ["advise", "sim", "train"];
const KUBERNETES: [&str; 2] = ["kube", "k8s_openapi"];
const PURE: [&str; 2] = ["cluster", "decide"];
const IMPURE: [&str; 10] = [
    "tokio",
    "ort",
    "candle_core",
    "candle_nn",
    "std::fs",
    "std::env",
    "std::time::SystemTime",
    "std::time::Instant",
    "jiff",
    "rand",
];

fn is_within(path: &str, module: &str) -> bool {
    let rest = path.strip_prefix(module);
    rest.is_some_and(|rest| rest.is_empty() || rest.starts_with("::"))
}

fn is_within_any(path: &str, modules: &[&str]) -> bool {
    modules.iter().any(|module| is_within(path, module))
}

/// The row and the name of the layer that holds `path`.
fn layer_of(path: &str) -> Option<(usize, &'static str)> {
    let rows = LAYERS.into_iter().chain([&[TOP][..]]).enumerate();
    rows.flat_map(|(row, layers)| layers.iter().map(move |layer| (row, *layer)))
        .find(|(_, layer)| is_within(path, layer))
}

/// Why `module` may not name `path`, if it may not. Paths in this crate start with `crate::`.
fn violation(module: &str, path: &str, is_reexport: bool) -> Option<&'static str> {
    let (row, layer) = layer_of(module).unwrap_or_else(|| panic!("{module} is in no layer"));
    let Some(target) = path.strip_prefix("crate::") else {
        let is_kubernetes = is_within_any(path, &KUBERNETES);
        return if path == "crate" {
            Some("an alias of the crate hides what is imported")
        } else if is_kubernetes && !is_within_any(layer, &["live", "sandbox"]) {
            Some("only the edge knows Kubernetes types")
        } else if is_kubernetes && is_reexport {
            Some("the re-export would carry a Kubernetes type out of the edge")
        } else if PURE.contains(&layer) && is_within_any(path, &IMPURE) {
            Some("the core is pure")
        } else {
            None
        };
    };
    // Every allowed import points down, so only a module outside the layers could re-export upwards.
    let Some((target_row, target_layer)) = layer_of(target) else {
        return Some("the path goes through a module that is in no layer");
    };
    if is_within(layer, "live") && OFFLINE.contains(&target_layer) {
        Some("the server knows neither the simulator nor the trainer")
    } else if target_layer != layer && target_row >= row {
        Some("imports point down")
    } else {
        None
    }
}

/// Walks one file, outside its tests.
struct Checker {
    module: Vec<String>,
    violations: Vec<String>,
}

impl Checker {
    fn check(&mut self, segments: &[String], is_reexport: bool) {
        let mut path = Vec::new();
        for segment in segments {
            if path.is_empty() && matches!(segment.as_str(), "self" | "super") {
                path.push("crate");
                path.extend(self.module.iter().map(String::as_str));
            }
            match segment.as_str() {
                "self" => {}
                "super" => drop(path.pop()),
                name => path.push(name),
            }
        }
        let (module, path) = (self.module.join("::"), path.join("::"));
        if let Some(rule) = violation(&module, &path, is_reexport) {
            self.violations
                .push(format!("{module} uses {path}: {rule}"));
        }
    }

    fn check_tree(&mut self, prefix: &[String], tree: &UseTree, is_reexport: bool) {
        let with = |name: &dyn ToString| [prefix, &[name.to_string()]].concat();
        match tree {
            UseTree::Path(path) => self.check_tree(&with(&path.ident), &path.tree, is_reexport),
            UseTree::Name(name) => self.check(&with(&name.ident), is_reexport),
            UseTree::Rename(alias) => self.check(&with(&alias.ident), is_reexport),
            UseTree::Glob(_) => self.check(&with(&"*"), is_reexport),
            UseTree::Group(group) => {
                for tree in &group.items {
                    self.check_tree(prefix, tree, is_reexport);
                }
            }
        }
    }

    /// A lone name is a local one, or was checked where it was imported.
    fn check_qualified(&mut self, segments: &[String]) {
        if segments.len() > 1 {
            self.check(segments, false);
        }
    }
}

fn is_for_tests(attributes: &[Attribute]) -> bool {
    let conditions = attributes.iter().filter(|it| it.path().is_ident("cfg"));
    conditions
        .filter_map(|it| it.meta.require_list().ok())
        .any(|list| list.tokens.to_string() == "test")
}

impl Visit<'_> for Checker {
    fn visit_item(&mut self, item: &Item) {
        match item {
            Item::Mod(module) if is_for_tests(&module.attrs) => {}
            Item::Fn(function) if is_for_tests(&function.attrs) => {}
            Item::Mod(module) => {
                self.module.push(module.ident.to_string());
                visit::visit_item(self, item);
                self.module.pop();
            }
            _ => visit::visit_item(self, item),
        }
    }

    fn visit_item_use(&mut self, import: &ItemUse) {
        let is_reexport = !matches!(import.vis, Visibility::Inherited);
        self.check_tree(&[], &import.tree, is_reexport);
    }

    fn visit_visibility(&mut self, _: &Visibility) {}

    fn visit_path(&mut self, path: &syn::Path) {
        let segments = path.segments.iter().map(|it| it.ident.to_string());
        self.check_qualified(&segments.collect::<Vec<_>>());
        visit::visit_path(self, path);
    }

    /// The arguments of macros and attributes are only tokens.
    fn visit_token_stream(&mut self, tokens: &TokenStream) {
        let mut segments = Vec::new();
        let mut colons = 0;
        for token in tokens.clone() {
            if matches!(&token, TokenTree::Punct(mark) if mark.as_char() == ':') {
                colons += 1;
                continue;
            }
            if std::mem::take(&mut colons) != 2 {
                self.check_qualified(&std::mem::take(&mut segments));
            }
            match token {
                TokenTree::Ident(name) => segments.push(name.to_string()),
                TokenTree::Group(group) => self.visit_token_stream(&group.stream()),
                _ => {}
            }
        }
        self.check_qualified(&segments);
    }
}

fn violations_in(module: &str, code: &str) -> Vec<String> {
    let mut checker = Checker {
        module: module.split("::").map(String::from).collect(),
        violations: Vec::new(),
    };
    checker.visit_file(&syn::parse_file(code).unwrap());
    checker.violations
}

/// The module path and the code of each file at or under `path`, without files of tests.
fn modules(module: &str, path: &Path) -> Vec<(String, String)> {
    if path.is_file() {
        return vec![(module.to_owned(), fs::read_to_string(path).unwrap())];
    }
    let children = fs::read_dir(path).unwrap().map(|it| it.unwrap().path());
    children
        .filter(|child| child.extension().is_none_or(|it| it == "rs"))
        .flat_map(|child| match child.file_stem().unwrap().to_str().unwrap() {
            "tests" | "properties" | "lib" | "main" => Vec::new(),
            "mod" if module == "live" => Vec::new(),
            "mod" => modules(module, &child),
            name if module.is_empty() => modules(name, &child),
            name => modules(&format!("{module}::{name}"), &child),
        })
        .collect()
}

#[test]
fn imports_point_downward_and_the_core_is_pure() {
    let modules = modules("", &Path::new(env!("CARGO_MANIFEST_DIR")).join("src"));
    for layer in LAYERS.concat() {
        let is_present = modules.iter().any(|(module, _)| module == layer);
        assert!(is_present, "there is no layer {layer}");
    }
    let violations: Vec<_> = modules
        .iter()
        .flat_map(|(module, code)| violations_in(module, code))
        .collect();
    assert!(violations.is_empty(), "{violations:#?}");
}

#[test]
fn the_check_sees_through_every_way_to_name_a_module() {
    for (module, code) in [
        ("live::index", "use crate::{cluster::Pod, sim::World};"),
        ("live::scaler", "use super::rebalancer::Settings;"),
        ("live::index::watch", "use super::super::config::Config;"),
        ("live::index", "mod inner { use super::super::admin::*; }"),
        ("live::index", "use crate::live::State;"),
        ("live::index", "use crate::live as edge;"),
        ("live::runtime", "pub use kube::Client;"),
        ("sim", "fn f() { crate::run(); }"),
        ("sim", "use crate as root;"),
        ("sim", "fn f() { dbg!(crate::live::api::NAME); }"),
        ("store", "fn f(_: Vec<k8s_openapi::ByteString>) {}"),
        ("decide", "use std::{fmt, time::Instant as Clock};"),
    ] {
        assert_eq!(violations_in(module, code).len(), 1, "{module}: {code}");
    }
    let allowed = "use super::api::names; use crate::decide::*; use kube::Api;";
    assert_eq!(violations_in("live::index", allowed), [""; 0]);
}
