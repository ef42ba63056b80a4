//! Allocation-bound programs for timing a tracer: `workloads json|syn|threads|hold [percent]`.
//!
//! Each prints a checksum that must be the same with and without the tracer.

use std::collections::{BTreeMap, HashMap};
use std::fmt::Write;
use std::sync::mpsc;
use std::thread;

use quote::ToTokens;
use serde_json::{Value, json};

#[cfg(feature = "dhat")]
#[global_allocator]
static ALLOCATOR: dhat::Alloc = dhat::Alloc;

#[cfg(feature = "tikv-jemallocator")]
#[global_allocator]
static ALLOCATOR: tikv_jemallocator::Jemalloc = tikv_jemallocator::Jemalloc;

#[cfg(feature = "mimalloc")]
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[cfg(feature = "system")]
#[global_allocator]
static ALLOCATOR: std::alloc::System = std::alloc::System;

#[cfg(feature = "traced")]
#[global_allocator]
static ALLOCATOR: heapcheck::Traced = heapcheck::Traced::new(std::alloc::System);

/// Shallow stacks, short-lived blocks: parse and print a document.
fn json(percent: usize) -> usize {
    let rows: Vec<Value> = (0..2000)
        .map(|id| json!({"id": id, "name": format!("row {id}"), "tags": ["a", "bc", "def"], "at": {"x": id, "y": [1, 2]}}))
        .collect();
    let text = Value::Array(rows).to_string();
    (0..percent * 5).map(|_| serde_json::from_str::<Value>(&text).unwrap().to_string().len()).sum()
}

/// Deep, varied stacks: a recursive-descent parser.
fn syn(percent: usize) -> usize {
    let mut source = String::new();
    for n in 0..100 {
        write!(
            source,
            "pub struct S{n}<T: Clone> {{ a: Vec<Option<T>>, b: (u8, [u16; {n}]) }}
             impl<T: Clone> S{n}<T> {{ fn f(&self, x: i32) -> Result<i32, String> {{
                 for v in self.a.iter().filter(|v| v.is_some()) {{
                     match (x + {n}) * (x - 1) {{ 0 => return Err(format!(\"{{x}}\")), y if y > 3 => {{ g(h(y, &[1, 2]))?; }} _ => {{}} }}
                 }}
                 Ok(if x > 0 {{ x }} else {{ -x }}) }} }}"
        )
        .unwrap();
    }
    (0..percent * 2)
        .map(|_| syn::parse_file(&source).unwrap().to_token_stream().to_string().len())
        .sum()
}

/// Blocks allocated on one thread and freed on another.
fn threads(percent: usize) -> usize {
    let (send, receive) = mpsc::sync_channel::<Vec<String>>(16);
    let producers: Vec<_> = (0..4)
        .map(|_| {
            let send = send.clone();
            thread::spawn(move || {
                for _ in 0..percent * 30 {
                    send.send((0..500).map(|n: usize| n.to_string()).collect()).unwrap();
                }
            })
        })
        .collect();
    drop(send);
    let total = receive.iter().flatten().map(|text| text.len()).sum();
    producers.into_iter().for_each(|producer| producer.join().unwrap());
    total
}

/// Millions of blocks live at once.
fn hold(percent: usize) -> usize {
    let mut by_name = HashMap::new();
    let mut in_order = BTreeMap::new();
    for n in 0..percent * 10_000 {
        by_name.insert(format!("key {n}"), vec![n; 1 + n % 7]);
        in_order.insert(n.wrapping_mul(2_654_435_761) % 1_000_003, Box::new(n.to_string()));
    }
    by_name.len() + in_order.len()
}

/// Shows in a tracer's report that it was still recording stacks at the end.
#[inline(never)]
fn leave_a_block() {
    std::hint::black_box(vec![1u8; 4242].leak());
}

fn main() {
    #[cfg(feature = "dhat")]
    let _profiler = dhat::Profiler::builder().testing().build();
    let mut args = std::env::args().skip(1);
    let workload = match args.next().as_deref() {
        Some("json") => json,
        Some("syn") => syn,
        Some("threads") => threads,
        Some("hold") => hold,
        _ => {
            eprintln!("usage: workloads json|syn|threads|hold [percent]");
            std::process::exit(2)
        }
    };
    let percent = args.next().map_or(100, |text| text.parse().expect("percent is a whole number"));
    println!("{}", workload(percent));
    leave_a_block();
}
