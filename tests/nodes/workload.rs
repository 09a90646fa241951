//! The program that test pods run. It serves HTTP at a fixed CPU cost, and burns CPU along a trace.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{LazyLock, OnceLock};
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};
use std::{env, hint, thread};

use clap::Parser;
use humantime::parse_duration;
use rustix::time::{ClockId, clock_gettime};
use tokio::signal::unix::{SignalKind, signal};

/// The burner works in slices this short, as a server does, so that it leaves gaps on a node with room.
const BURN_SLICE: Duration = Duration::from_micros(250);
/// Work that has found no CPU for this long is dropped, so a starved pod builds no backlog.
const MAX_LAG: Duration = Duration::from_millis(100);

static READY: AtomicBool = AtomicBool::new(false);
/// `GET /count` gives these two, by which a restored process is told from a new one.
static STARTED: LazyLock<Duration> = LazyLock::new(|| UNIX_EPOCH.elapsed().unwrap_or_default());
static COUNT: AtomicU64 = AtomicU64::new(0);
static MEMORY: OnceLock<Vec<u64>> = OnceLock::new();

#[derive(Parser)]
struct Args {
    /// Without a port or a trace it only waits, as a pod's pause container does.
    #[arg(long)]
    port: Option<u16>,
    /// The CPU time that `GET /` takes.
    #[arg(long, default_value = "0s", value_parser = parse_duration)]
    request_cost: Duration,
    /// Another of these programs, which `GET /` then asks in turn.
    #[arg(long)]
    call: Option<SocketAddr>,
    /// Fail `GET /readyz` until `GET /release`.
    #[arg(long)]
    hold_readiness: bool,
    /// How long to go on after SIGTERM.
    #[arg(long, default_value = "0s", value_parser = parse_duration)]
    shutdown_delay: Duration,
    /// The memory to fill before it serves.
    #[arg(long, default_value_t = 0)]
    memory_mib: usize,
    /// The CPU time that filling each MiB takes, as when a cache is warmed.
    #[arg(long, default_value = "0s", value_parser = parse_duration)]
    warm_up_per_mib: Duration,
    /// The millicores to burn in each step. The trace repeats.
    #[arg(long, value_delimiter = ',')]
    burn: Vec<u32>,
    #[arg(long, default_value = "1s", value_parser = parse_duration)]
    burn_step: Duration,
    /// When the trace began, in Unix seconds, so that a moved pod goes on where the old one was.
    #[arg(long, default_value_t = 0)]
    burn_start: u64,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> io::Result<()> {
    let args = Args::parse();
    let mut terminate = signal(SignalKind::terminate())?;
    READY.store(!args.hold_readiness, Ordering::Relaxed);
    spin(args.warm_up_per_mib * args.memory_mib as u32);
    let (seed, words) = (STARTED.as_nanos() as u64, (args.memory_mib as u64) << 17);
    MEMORY.get_or_init(|| {
        (0..words)
            .map(|it| (seed ^ it).wrapping_mul(seed))
            .collect()
    });
    if let Some(port) = args.port {
        let listener = TcpListener::bind((Ipv4Addr::UNSPECIFIED, port))?;
        thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                thread::spawn(move || respond(&stream, args.request_cost, args.call));
            }
        });
    }
    let start = UNIX_EPOCH + Duration::from_secs(args.burn_start);
    let peak = args.burn.iter().max().copied().unwrap_or_default();
    let threads = peak.div_ceil(1000);
    for _ in 0..threads {
        let share = |millicores: &u32| f64::from(*millicores) / f64::from(1000 * threads);
        let shares: Vec<f64> = args.burn.iter().map(share).collect();
        thread::spawn(move || burn(&shares, args.burn_step, start));
    }
    terminate.recv().await;
    tokio::time::sleep(args.shutdown_delay).await;
    Ok(())
}

/// The body is the pod's name, unless the path asks for something else.
fn respond(mut stream: &TcpStream, cost: Duration, callee: Option<SocketAddr>) -> io::Result<()> {
    let mut lines = BufReader::new(stream).lines();
    let request = lines.next().transpose()?.unwrap_or_default();
    // Closing a socket with unread headers would reset the connection.
    while lines
        .next()
        .transpose()?
        .is_some_and(|line| !line.is_empty())
    {}
    let mut body = env::var("HOSTNAME").unwrap_or_default();
    let status = match request.split(' ').nth(1) {
        Some("/") => {
            spin(cost);
            match callee.map_or(Ok(true), call) {
                Ok(true) => "200 OK",
                _ => "502 Bad Gateway",
            }
        }
        Some("/count") => {
            let count = COUNT.fetch_add(1, Ordering::Relaxed) + 1;
            body = format!("{} {count}", STARTED.as_nanos());
            "200 OK"
        }
        Some("/checksum") => {
            let words = MEMORY.get().into_iter().flatten();
            body = words
                .fold(0_u64, |sum, word| sum.rotate_left(1) ^ word)
                .to_string();
            "200 OK"
        }
        Some("/exit") => std::process::exit(1),
        Some("/release") => {
            READY.store(true, Ordering::Relaxed);
            "200 OK"
        }
        Some("/readyz") if READY.load(Ordering::Relaxed) => "200 OK",
        Some("/readyz") => "503 Service Unavailable",
        _ => "404 Not Found",
    };
    stream.write_all(format!("HTTP/1.0 {status}\r\n\r\n{body}").as_bytes())
}

fn call(callee: SocketAddr) -> io::Result<bool> {
    let (mut stream, mut response) = (TcpStream::connect(callee)?, String::new());
    stream.write_all(b"GET / HTTP/1.0\r\n\r\n")?;
    stream.read_to_string(&mut response)?;
    Ok(response.starts_with("HTTP/1.0 200"))
}

/// Keeps this thread's CPU time at the step's share of the time that passes, the cost of waking included.
fn burn(shares: &[f64], step: Duration, start: SystemTime) {
    let (mut due, mut last) = (cpu_time(), Instant::now());
    loop {
        let elapsed = start.elapsed().unwrap_or_default();
        let share = shares[elapsed.div_duration_f64(step) as usize % shares.len()];
        let (now, used) = (Instant::now(), cpu_time());
        let most = used + 2 * BURN_SLICE + MAX_LAG.mul_f64(share);
        due = most.min(due + (now - last).mul_f64(share));
        last = now;
        match (used + BURN_SLICE).checked_sub(due) {
            Some(lacking) if !lacking.is_zero() => {
                let wait = lacking.as_secs_f64() / share;
                thread::sleep(Duration::from_secs_f64(wait.min(MAX_LAG.as_secs_f64())));
            }
            _ => spin(BURN_SLICE),
        }
    }
}

/// Counts this thread's CPU time, so that the work takes longer on a busy node.
fn spin(work: Duration) {
    let until = cpu_time() + work;
    while cpu_time() < until {
        for round in 0..1000 {
            hint::black_box(round);
        }
    }
}

fn cpu_time() -> Duration {
    Duration::try_from(clock_gettime(ClockId::ThreadCPUTime)).unwrap_or_default()
}
