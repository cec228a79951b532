//! `cofferdam bench` and the user's servers, flags and files.

use sqlx::{AssertSqlSafe, Connection, PgConnection, SqliteConnection};

use support::{
    deployment::{Deployment, Kind},
    postgres::Postgres,
    server::Server,
};

use crate::command::*;

async fn postgres_in_use() -> (Postgres, PgConnection) {
    let postgres = Postgres::start();
    let mut connection = PgConnection::connect(&postgres.url()).await.unwrap();
    let sql = "CREATE TABLE items (id INT); CREATE EXTENSION pg_stat_statements";
    sqlx::raw_sql(sql).execute(&mut connection).await.unwrap();
    (postgres, connection)
}

async fn tables(connection: &mut PgConnection) -> Vec<String> {
    let sql = "SELECT tablename::text FROM pg_tables WHERE schemaname = 'public'";
    sqlx::query_scalar(sql).fetch_all(connection).await.unwrap()
}

#[tokio::test]
async fn every_scenario_leaves_the_servers_as_they_were_and_shows_no_password() {
    let ((postgres, mut connection), server) = (postgres_in_use().await, redis_in_use());
    server.command::<()>(&["ACL", "SETUSER", "app", "on", ">hunter2", "~cofferdam:*", "+@all"]);
    let redis = server.url().replace("//", "//app:hunter2@");
    let database = postgres.url().replace('@', ":hunter2@");
    let page = tempfile::NamedTempFile::new().unwrap();
    let mut command = bench(&format!(
        "--duration=100ms --json --redis={redis} --database={database} --html"
    ));
    let report = report(command.arg(page.path()).spawn().unwrap()).await;

    assert_eq!(report["comparisons"].as_array().unwrap().len(), 7);
    let shown = report.to_string() + &read_page(page.path(), 7);
    assert!(
        shown.contains("PostgreSQL") && !shown.contains("requests failed"),
        "{}",
        report["notices"]
    );
    assert!(!shown.contains("hunter2"));
    assert_eq!(keys(&server), USERS_KEYS);
    assert_eq!(tables(&mut connection).await, ["items"]);
}

#[tokio::test]
async fn postgres_counts_the_queries_that_are_reported() {
    let (postgres, mut connection) = postgres_in_use().await;
    let words = format!("penetration --json --redis=none --database={}", postgres.url());
    let report = report(bench(&words).spawn().unwrap()).await;
    let columns = report["comparisons"]
        .as_array()
        .unwrap()
        .iter()
        .flat_map(|each| each["columns"].as_array().unwrap());
    let reported: i64 = columns.map(|column| column["queries"].as_i64().unwrap()).sum();

    let sql = "SELECT sum(calls)::bigint FROM pg_stat_statements WHERE query LIKE 'SELECT id, version%'";
    let counted: i64 = sqlx::query_scalar(sql).fetch_one(&mut connection).await.unwrap();
    // Before each of the ten columns, a few queries fill the caches.
    assert!(
        reported > 300 && (10..50).contains(&(counted - reported)),
        "{reported} of {counted}"
    );
}

#[tokio::test]
async fn a_run_that_is_stopped_removes_its_table_and_keys() {
    let ((postgres, mut connection), server) = (postgres_in_use().await, redis_in_use());
    let servers = format!("--redis={} --database={}", server.url(), postgres.url());
    // Once among the fills of cache-aside, and once among the library's.
    for (signal, column) in SIGNALS.into_iter().zip(["", "log"]) {
        let run = bench(&format!("race --duration=1s {servers}")).spawn().unwrap();
        until_keys(&server, |keys| {
            keys.len() > 127 && keys.iter().any(|key| key.contains(column))
        })
        .await;
        assert_eq!(tables(&mut connection).await.len(), 2);
        stop(run, signal).await;
        assert_eq!(keys(&server), USERS_KEYS);
        assert_eq!(tables(&mut connection).await, ["items"]);
    }
}

#[tokio::test]
async fn without_redis_server_it_says_what_it_left_out_and_leaves_an_sqlite_file_as_it_was() {
    let folder = tempfile::tempdir().unwrap();
    let url = format!("sqlite:{}/shop.db?mode=rwc", folder.path().display());
    let mut connection = SqliteConnection::connect(&url).await.unwrap();
    sqlx::raw_sql("CREATE TABLE items (id INT)")
        .execute(&mut connection)
        .await
        .unwrap();

    let mut command = bench(&format!("--duration=100ms --database={url}"));
    let text = printed(command.env("PATH", folder.path()).spawn().unwrap()).await;
    assert!(
        text.contains("Left out outage and race: there is no Redis"),
        "{text}"
    );
    // On a busy machine, notices name the columns too.
    assert!(text.matches("rate limit alone").count() >= 5, "{text}");
    assert_eq!(
        text.matches("Ordinary requests that succeed").count(),
        5,
        "{text}"
    );
    for (sql, expected) in [
        ("SELECT name FROM sqlite_schema", "items"),
        ("PRAGMA journal_mode", "delete"),
    ] {
        let found: Vec<String> = sqlx::query_scalar(AssertSqlSafe(sql))
            .fetch_all(&mut connection)
            .await
            .unwrap();
        assert_eq!(found, [expected]);
    }
}

#[tokio::test]
async fn on_a_cluster_the_outage_runs_elsewhere_and_says_so() {
    let cluster = Deployment::start(Kind::Cluster);
    let text = printed(
        bench(&format!("breakdown outage --redis={}", cluster.url))
            .spawn()
            .unwrap(),
    )
    .await;
    assert!(
        text.contains("The outage ran on a redis-server of the harness's own"),
        "{text}"
    );
    assert!(!text.contains("requests failed"), "{text}");
    // Replicas follow in their own time.
    let is_master = |server: &u16| {
        cluster
            .command::<String>(*server, &["INFO", "replication"])
            .contains("role:master")
    };
    for master in Kind::Cluster.servers().filter(is_master) {
        assert_eq!(cluster.command::<u64>(master, &["DBSIZE"]), 0);
    }
    let run = bench(&format!("outage --redis={}", cluster.url))
        .env("PATH", "/nowhere")
        .spawn()
        .unwrap();
    refusal(run, "Left out outage: no relay can stand in front of").await;
}

#[tokio::test]
async fn a_bad_flag_is_refused_with_the_way_out_and_without_its_password() {
    let (server, postgres) = (Server::start(), Postgres::start());
    let redis = server.url().replace("//", "//nobody:hunter2@");
    let database = postgres.url().replace("postgres@", "nobody:hunter2@");
    for (words, way_out) in [
        ("stampede", "possible values: penetration, breakdown"),
        ("--rate=0", "10..=1000000"),
        ("--rows=5", "200..=20000000"),
        ("--instances=0", "1..=256"),
        ("--pool=0", "1..=1000"),
        ("--rate-limit=0", "1..=10000000"),
        ("--duration=5", "with its unit"),
        ("--duration=1year", "from 100ms to 10m"),
        ("--html=/no/such/folder/page.html", "name a file in a folder"),
        ("--html=.", "is a folder"),
        ("race --redis=none", "Install redis-server, or give --redis a URL"),
        ("--redis=hunter2", "begin it with `redis://`"),
        (
            "--database=mysql://root:hunter2@127.0.0.1",
            "begin the URL with postgres:// or sqlite:",
        ),
        ("--database=sqlite:no-such.db", "?mode=rwc"),
        (&format!("--redis={redis}"), "can't use --redis"),
        (&format!("--database={database}"), "can't use --database"),
        (&redis, "possible values"),
    ] {
        let message = refusal(bench(words).spawn().unwrap(), way_out).await;
        assert!(!message.contains("hunter2"), "{message}");
    }
}

#[tokio::test]
async fn a_redis_that_stores_nothing_ends_the_run() {
    let server = Server::start_with(&["--maxmemory", "1"]);
    let run = bench(&format!("breakdown --redis={}", server.url()))
        .spawn()
        .unwrap();
    refusal(run, "can't fill the caches").await;
}
