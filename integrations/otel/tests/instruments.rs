//! What the SDK exports.

use std::convert::Infallible;
use std::time::Duration;

use millpond::{Manager, Pool};
use millpond_otel::Instruments;
use opentelemetry::KeyValue;
use opentelemetry::metrics::MeterProvider;
use opentelemetry_sdk::metrics::data::{AggregatedMetrics, Metric, MetricData};
use opentelemetry_sdk::metrics::{InMemoryMetricExporter, SdkMeterProvider};
use opentelemetry_semantic_conventions::attribute::{
    DB_CLIENT_CONNECTION_POOL_NAME, DB_CLIENT_CONNECTION_STATE,
};
use opentelemetry_semantic_conventions::metric::*;
use tokio::time::sleep;

const SECOND: Duration = Duration::from_secs(1);

struct Slow;

impl Manager for Slow {
    type Connection = ();
    type Error = Infallible;

    async fn connect(&self) -> Result<(), Infallible> {
        sleep(SECOND).await;
        Ok(())
    }
}

struct Sdk(SdkMeterProvider, InMemoryMetricExporter);

impl Sdk {
    fn start() -> (Self, Instruments) {
        let exporter = InMemoryMetricExporter::default();
        let provider = SdkMeterProvider::builder().with_periodic_exporter(exporter.clone()).build();
        let instruments = Instruments::new(&provider.meter("millpond"));
        (Self(provider, exporter), instruments)
    }

    /// One sorted line for each of an instrument's points.
    fn points(&self, name: &str) -> Vec<String> {
        self.1.reset();
        self.0.force_flush().unwrap();
        let exports = self.1.get_finished_metrics().unwrap();
        let scopes = exports.last().into_iter().flat_map(|export| export.scope_metrics());
        let metrics = scopes.flat_map(|scope| scope.metrics());
        let mut points: Vec<_> = metrics.filter(|m| m.name() == name).flat_map(describe).collect();
        points.sort();
        points
    }
}

fn describe(metric: &Metric) -> Vec<String> {
    let line = |attributes: Vec<&KeyValue>, figure: String| {
        let keys = [DB_CLIENT_CONNECTION_POOL_NAME, DB_CLIENT_CONNECTION_STATE];
        let find = |key: &&str| attributes.iter().find(|pair| pair.key.as_str() == *key);
        let values: Vec<_> = keys.iter().filter_map(find).map(|pair| pair.value.as_str()).collect();
        assert_eq!(values.len(), attributes.len());
        format!("{}: {figure} {}", values.join(" "), metric.unit())
    };
    match metric.data() {
        AggregatedMetrics::I64(MetricData::Sum(sum)) if !sum.is_monotonic() => sum
            .data_points()
            .map(|p| line(p.attributes().collect(), format!("now {}", p.value())))
            .collect(),
        AggregatedMetrics::U64(MetricData::Sum(sum)) if sum.is_monotonic() => sum
            .data_points()
            .map(|p| line(p.attributes().collect(), format!("total {}", p.value())))
            .collect(),
        AggregatedMetrics::F64(MetricData::Histogram(histogram)) => histogram
            .data_points()
            .inspect(|p| assert_eq!(p.bounds().next(), Some(0.0001)))
            .map(|p| line(p.attributes().collect(), format!("{} in {}", p.count(), p.sum())))
            .collect(),
        other => panic!("{} is {other:?}", metric.name()),
    }
}

#[tokio::test(start_paused = true)]
async fn the_nine_instruments_follow_the_conventions_and_the_pool() {
    let (sdk, instruments) = Sdk::start();
    let pool = Pool::builder(Slow).name("p").max_size(1).acquire_timeout(3 * SECOND).open();
    let pool = pool.unwrap();
    instruments.add(&pool).add(&pool);

    let lease = pool.acquire().await.unwrap();
    let (timed_out, waiting) = tokio::join!(pool.acquire(), async {
        sleep(SECOND).await;
        sdk.points(DB_CLIENT_CONNECTION_PENDING_REQUESTS)
    });
    assert!(timed_out.is_err());
    assert_eq!(waiting, ["p: now 1 {request}"]);
    assert_eq!(sdk.points(DB_CLIENT_CONNECTION_TIMEOUTS), ["p: total 1 {timeout}"]);
    let count = sdk.points(DB_CLIENT_CONNECTION_COUNT);
    assert_eq!(count, ["p idle: now 0 {connection}", "p used: now 1 {connection}"]);

    drop(lease);
    pool.acquire().await.unwrap().detach();
    assert_eq!(sdk.points(DB_CLIENT_CONNECTION_CREATE_TIME), ["p: 1 in 1 s"]);
    assert_eq!(sdk.points(DB_CLIENT_CONNECTION_WAIT_TIME), ["p: 2 in 1 s"]);
    let held = pool.stats().hold_time;
    assert!(held >= 3 * SECOND);
    let use_time = format!("p: 2 in {} s", held.as_secs_f64());
    assert_eq!(sdk.points(DB_CLIENT_CONNECTION_USE_TIME), [use_time]);

    pool.reconfigure(|s| (s.max_size, s.max_idle, s.min_size) = (5, Some(4), 2)).unwrap();
    assert_eq!(sdk.points(DB_CLIENT_CONNECTION_MAX), ["p: now 5 {connection}"]);
    assert_eq!(sdk.points(DB_CLIENT_CONNECTION_IDLE_MAX), ["p: now 4 {connection}"]);
    assert_eq!(sdk.points(DB_CLIENT_CONNECTION_IDLE_MIN), ["p: now 2 {connection}"]);
}

#[test]
fn pools_with_one_name_stay_apart_and_are_not_kept_open() {
    let (sdk, instruments) = Sdk::start();
    let open = |size| Pool::builder(Slow).name("p").max_size(size).open().unwrap();
    let (first, second) = (open(1), open(2));
    instruments.add(&first).add(&second);
    drop(instruments);
    let both = sdk.points(DB_CLIENT_CONNECTION_MAX);
    assert_eq!(both, ["p#2: now 2 {connection}", "p: now 1 {connection}"]);
    drop(first);
    assert_eq!(sdk.points(DB_CLIENT_CONNECTION_MAX), ["p#2: now 2 {connection}"]);
}
