//! The HTTP examples as real processes: `storefront` twice over one Redis and one PostgreSQL, and
//! `reverse_proxy`. `scripts/test` builds them first.

use axum::body::Body;
use futures_util::future::join_all;
use hyper_util::{client::legacy::Client, rt::TokioExecutor};
use serde_json::{Value, json};
use sqlx::PgPool;
use support::site::{Headers, Reply, request};
use support::{World, patiently, postgres::Postgres, process::Process, server::Server, until};
use tokio::net::TcpListener;

struct Example(Process);

impl Example {
    fn start(name: &str, arguments: &[&str]) -> Self {
        let program = std::env::current_exe()
            .unwrap()
            .with_file_name(format!("../examples/{name}"));
        let mut command = Process::command("KILL");
        command
            .arg(program)
            .args(["--listen", "127.0.0.1:0"])
            .args(arguments);
        let process = Process::start(&mut command, "listening on ");
        Self(process.unwrap_or_else(|log| panic!("{name} did not start (`scripts/test` builds it):\n{log}")))
    }

    async fn send(&self, method: &str, path: &str, headers: Headers<'_>, json: Option<Value>) -> Reply {
        let url = self.0.greeting.replace("listening on ", "") + path;
        let mut request = request(method, &url, headers);
        // As behind a load balancer. Each host has pages of its own.
        request.headers_mut().insert("host", "shop.test".parse().unwrap());
        if let Some(json) = json {
            request
                .headers_mut()
                .insert("content-type", "application/json".parse().unwrap());
            *request.body_mut() = json.to_string().into();
        }
        let response = Client::builder(TokioExecutor::new())
            .build_http()
            .request(request);
        Reply::of(patiently("it responds", response).await.unwrap().map(Body::new)).await
    }

    async fn get(&self, path: &str) -> Reply {
        self.send("GET", path, &[], None).await
    }

    async fn send_as(&self, cookie: &str, method: &str, path: &str, json: Option<Value>) -> Reply {
        self.send(method, path, &[("cookie", cookie)], json).await
    }

    async fn health(&self) -> Value {
        serde_json::from_slice(&self.get("/health").await.body).unwrap()
    }

    async fn until_metric(&self, line: &str) {
        until(line, async || {
            self.get("/metrics")
                .await
                .text()
                .lines()
                .any(|shown| shown == line)
        })
        .await;
    }

    /// Gives the session's cookie.
    async fn sign_up(&self, name: &str) -> String {
        let reply = self
            .send(
                "POST",
                "/signup",
                &[],
                Some(json!({ "name": name, "password": "right" })),
            )
            .await;
        reply
            .header("set-cookie")
            .unwrap()
            .split(';')
            .next()
            .unwrap()
            .to_owned()
    }
}

struct Fleet {
    shops: [Example; 2],
    db: PgPool,
    redis: Server,
    _postgres: Postgres,
}

impl Fleet {
    async fn start() -> Self {
        let (postgres, redis) = (Postgres::start(), Server::start());
        let db = PgPool::connect(&postgres.url()).await.unwrap();
        sqlx::raw_sql("CREATE EXTENSION pg_stat_statements")
            .execute(&db)
            .await
            .unwrap();
        let start = |()| {
            Example::start(
                "storefront",
                &["--database", &postgres.url(), "--redis", &redis.url()],
            )
        };
        let shops = [(); 2].map(start);
        for shop in &shops {
            until("its gate is built", async || {
                shop.health().await["healthy"] == true
            })
            .await;
        }
        Self {
            shops,
            db,
            redis,
            _postgres: postgres,
        }
    }

    /// The queries for one product that PostgreSQL has answered.
    async fn queries(&self) -> i64 {
        let count = "SELECT coalesce(sum(calls), 0)::bigint FROM pg_stat_statements WHERE query LIKE $1";
        sqlx::query_scalar(count)
            .bind("SELECT name, cents FROM products%")
            .fetch_one(&self.db)
            .await
            .unwrap()
    }
}

#[tokio::test]
async fn a_stampede_on_two_processes_is_one_query() {
    let fleet = Fleet::start().await;
    for (cache, path, body) in [
        ("pages", "/products/7", "Product 7 costs $9.99\n"),
        (
            "products",
            "/api/products/7",
            r#"{"name":"Product 7","cents":999}"#,
        ),
    ] {
        let (before, mut lock) = (fleet.queries().await, fleet.db.begin().await.unwrap());
        sqlx::raw_sql("LOCK TABLE products")
            .execute(&mut *lock)
            .await
            .unwrap();
        let stampede = join_all(fleet.shops.iter().cycle().take(100).map(|shop| shop.get(path)));
        let release = async {
            for shop in &fleet.shops {
                until("all are waiting", async || {
                    shop.health().await[cache]["coalesced"].as_u64() >= Some(49)
                })
                .await;
            }
            lock.rollback().await.unwrap();
        };
        for reply in tokio::join!(stampede, release).0 {
            assert_eq!((reply.status, reply.text()), (200, body));
        }
        assert_eq!(fleet.queries().await - before, 1, "{path}");
    }
}

#[tokio::test]
async fn absent_ids_stop_at_the_gate() {
    let fleet = Fleet::start().await;
    for (id, shop) in (5_000..5_200).zip(fleet.shops.iter().cycle()) {
        for path in [format!("/products/{id}"), format!("/api/products/{id}")] {
            assert_eq!(shop.get(&path).await.status, 404);
        }
    }
    // The gate has false positives, and audits one id a second.
    let queries = fleet.queries().await;
    assert!(queries < 100, "400 requests made {queries} queries");
}

#[tokio::test]
async fn a_write_is_seen_at_once_by_its_process_and_soon_by_the_other() {
    let fleet = Fleet::start().await;
    let ([writer, other], kettle) = (&fleet.shops, json!({ "name": "Kettle", "cents": 705 }));
    let shows = async |shop: &Example, id: &str| {
        shop.get(&format!("/products/{id}")).await.text() == "Kettle costs $7.05\n"
            && shop.get(&format!("/api/products/{id}")).await.text() == r#"{"name":"Kettle","cents":705}"#
    };
    assert_eq!(
        writer
            .send("PUT", "/api/products/7", &[], Some(kettle.clone()))
            .await
            .status,
        401
    );
    let cookie = writer.sign_up("ann").await;

    for (method, path, id, before, status) in [
        ("PUT", "/api/products/7", "7", 200, 200),
        ("POST", "/api/products", "1001", 404, 201),
    ] {
        for shop in &fleet.shops {
            assert_eq!(shop.get(&format!("/products/{id}")).await.status, before);
            assert_eq!(shop.get(&format!("/api/products/{id}")).await.status, before);
        }
        assert_eq!(
            writer
                .send_as(&cookie, method, path, Some(kettle.clone()))
                .await
                .status,
            status
        );
        assert!(shows(writer, id).await, "{method}");
        until("the other process shows it", async || shows(other, id).await).await;
    }
}

#[tokio::test]
async fn each_user_gets_their_own_page_until_they_log_out() {
    let fleet = Fleet::start().await;
    let [one, other] = &fleet.shops;
    let users = [
        ("ann", one.sign_up("ann").await),
        ("bob", other.sign_up("bob").await),
    ];
    let visits = [one, one, other, other]
        .into_iter()
        .zip(users.iter().cycle())
        .cycle()
        .take(40);
    let visit = async |(shop, (name, cookie)): (&Example, &(&str, String))| {
        let reply = shop.send_as(cookie, "GET", "/account", None).await;
        assert_eq!(reply.text(), format!("Hello, {name}\n"));
        reply
    };
    join_all(visits.clone().map(visit)).await;
    for reply in join_all(visits.map(visit)).await {
        assert!(reply.cache_status().starts_with("hit"), "{reply:?}");
    }

    assert_eq!(one.get("/account").await.status, 401);
    let guess = json!({ "name": "ann", "password": "wrong" });
    assert_eq!(one.send("POST", "/login", &[], Some(guess)).await.status, 401);
    let (_, cookie) = &users[0];
    assert_eq!(one.send_as(cookie, "POST", "/logout", None).await.status, 200);
    assert_eq!(other.send_as(cookie, "GET", "/account", None).await.status, 401);
}

#[tokio::test]
async fn metrics_and_health_show_the_reads_and_then_an_outage() {
    let mut fleet = Fleet::start().await;
    let shop = &fleet.shops[0];
    for path in ["/api/products/7", "/api/products/7", "/products/7"] {
        shop.get(path).await;
    }
    shop.until_metric(r#"cofferdam_answers_total{cache="products",source="l1"} 1"#)
        .await;
    shop.until_metric(r#"cofferdam_load_duration_seconds_bucket{cache="pages",le="+Inf"} 1"#)
        .await;
    shop.until_metric(r#"cofferdam_gate_state{cache="products",state="trusted"} 1"#)
        .await;

    fleet.redis.kill();
    shop.until_metric(r#"cofferdam_redis_state{cache="pages",state="cut_off"} 1"#)
        .await;
    assert_eq!(
        (shop.get("/health").await.status, &shop.health().await["healthy"]),
        (200, &json!(false))
    );
}

#[tokio::test]
async fn the_reverse_proxy_caches_its_upstream_until_a_write() {
    let world = World::without_redis().await;
    let upstream = world.handler(|request, call| {
        (
            [("cache-control", "max-age=600")],
            format!("{} {} {call}", request.method, request.uri),
        )
    });
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(axum::serve(listener, upstream).into_future());

    let proxy = Example::start("reverse_proxy", &["--upstream", &url]);
    for (method, body) in [
        ("GET", "GET /a?b 1"),
        ("GET", "GET /a?b 1"),
        ("POST", "POST /a?b 2"),
        ("GET", "GET /a?b 3"),
    ] {
        assert_eq!(proxy.send(method, "/a?b", &[], None).await.text(), body);
    }
}
