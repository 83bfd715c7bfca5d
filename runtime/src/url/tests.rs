//! What URLs mean. They go through the builder wherever it has a say in the refusal.

use super::*;
use crate::{ErrorKind, Locks};

fn endpoint(url: &str) -> String {
    let parsed = parse(url).unwrap_or_else(|error| panic!("{url}: {error}"));
    assert_eq!(parsed.ignored, [], "{url}");
    let endpoint = parsed.endpoint.unwrap();
    // `Debug` hides the password.
    let password = endpoint.info.redis_settings().password();
    format!("{endpoint:?} {password:?}")
}

#[track_caller]
fn assert_same(pairs: &[(&str, &str)]) {
    for (typed, clean) in pairs {
        assert_eq!(endpoint(typed), endpoint(clean), "{typed}");
    }
}

#[track_caller]
fn assert_refused(start: &str, cases: &[(&str, &str)]) {
    for (rest, named) in cases {
        let Err(error) = Locks::builder(format!("{start}{rest}")).build() else {
            panic!("{start}{rest} was accepted");
        };
        assert_eq!(error.kind(), ErrorKind::Config);
        let text = error.to_string();
        assert!(text.contains(named), "{start}{rest}: {text}");
        assert!(!text.contains("hunter2"), "{start}{rest}: {text}");
    }
}

#[test]
fn other_libraries_ways_to_connect_mean_what_ours_do() {
    assert_same(&[
        ("redis://h?username=u&password=p%40", "redis://u:p%40@h"),
        ("redis://u@h?user=u&Pass=p", "redis://u:p@h"),
        ("redis://:p@h?password=", "redis://:p@h"),
        ("redis://h/3?db=3&database=3", "redis://h/3"),
        ("redis://h?db=0&ssl=False&family=0&role=master", "h:6379"),
        ("redis://h?protocol=3", "redis://h?protocol=resp3"),
        ("unix://u:p@/s?db=2", "unix:/s?db=2&user=u&pass=p"),
        ("unix:///s@1?password=p", "redis+unix:///s@1?pass=p"),
    ]);
}

#[test]
#[cfg(all(feature = "cluster", feature = "sentinel"))]
fn sentinel_and_cluster_hints_are_followed() {
    let sentinel = "redis-sentinel://a:26379,[::1]:26379/1#m";
    assert_same(&[
        ("redis-sentinel://a,[::1]/1?sentinelMasterId=m", sentinel),
        ("redis-sentinel://a,[::1]/1?master_name=m#m", sentinel),
        ("redis-sentinel://a,[::1]/1?name=m", sentinel),
        ("redis://a,b?cluster=true", "redis-cluster://a,b"),
    ]);
    assert!(endpoint("redis-cluster://a,b/4").contains("db: 4"));
    assert_refused(
        "redis-",
        &[
            ("sentinel://a?master_name=x#y", "two different"),
            ("sentinel://a?role=slave#m", "primary"),
            ("sentinel://a?cluster=1#m", "disagree"),
            ("cluster://a?cluster=false", "disagree"),
            ("cluster://a?addr=b:6379", "address"),
        ],
    );
}

#[test]
#[cfg(feature = "tls")]
fn tls_options_are_followed_in_any_library_s_words() {
    let insecure = "rediss://h?tls_insecure_skip_verify=true";
    assert!(endpoint(insecure).contains("skip_verify: true"));
    assert_same(&[
        ("redis://h?ssl=true", "rediss://h"),
        ("redis://h?tls", "rediss://h"),
        ("rediss://h?ssl_cert_reqs=CERT_REQUIRED", "rediss://h"),
        ("rediss://h?ssl_cert_reqs=", "rediss://h"),
        ("rediss://h/#insecure", insecure),
        ("rediss://h?ssl_cert_reqs=none", insecure),
        ("rediss://h?ssl_cert_reqs=ssl.CERT_NONE", insecure),
        ("rediss://h?skip_verify=true", insecure),
        ("rediss://h?verifyPeer=NONE", insecure),
        ("rediss://h?tls[rejectUnauthorized]=false", insecure),
        ("rediss://h?ssl_check_hostname=false#insecure", insecure),
        (
            "rediss://h?ssl_ca_certs=a&ssl_certfile=b&ssl_keyfile=c&sni=d",
            "rediss://h?tls_ca_file=a&tls_cert_file=b&tls_key_file=c&tls_server_name=d",
        ),
    ]);
    assert_refused(
        "rediss://h",
        &[
            ("?ssl=false", "two different values for TLS"),
            ("?ssl_cert_reqs=required#insecure", "two different"),
            ("?ssl_check_hostname=false", "tls_server_name"),
            ("?verifyPeer=CA", "required or none"),
            ("?tls_insecure_skip_verify=", "true or false"),
            ("?tls_ca_file=", "PEM file"),
        ],
    );
}

#[test]
fn an_option_about_the_connection_is_never_ignored() {
    assert_refused(
        "redis://u:hunter2@h",
        &[
            ("?db=3", "`/3`"),
            ("?Database=3", "`/3`"),
            ("/1?db=3", "two different values for the database"),
            ("/0?db=3", "two different values for the database"),
            ("/-1", "must be a number"),
            ("?password=other", "two different values for the password"),
            ("?username=v", "two different values for the user"),
            ("?prefix=a&prefix=b", "two different values for `prefix`"),
            ("?host=other", "address"),
            ("?port=6380", "address"),
            ("?unix_socket_path=/s", "address"),
            ("?natMap=x", "address"),
            ("?family=6", "IPv6"),
            ("?sentinels=a:26379", "redis-sentinel://"),
            ("?master_name=m", "redis-sentinel://"),
            ("?sentinel_password=hunter2", "redis-sentinel://"),
            ("#mymaster", "redis-sentinel://"),
            ("?startup_nodes=a", "redis-cluster://"),
            ("?credential_provider=x", "user:password"),
            ("?ssl_min_version=3", "TLS options"),
            ("?ssl_password=hunter2", "TLS options"),
            ("?startTls=true", "TLS options"),
            ("?ssl_cert_reqs=required", "rediss://"),
            ("?ssl_ca_certs=ca.pem", "rediss://"),
            ("#insecure", "rediss://"),
            ("?pool=5;db=3", "`&`"),
            ("?pool=5?ssl=true", "`&`"),
            ("?pool=5&amp;prefix=a", "`&`"),
        ],
    );
    assert_refused(
        "",
        &[
            ("unix:///s?virtual_host=3", "`?db=3`"),
            ("unix:///s?ssl=true", "TLS"),
            ("memory://?db=1", "memory://"),
        ],
    );
}

#[test]
fn a_near_miss_names_our_option() {
    assert_refused(
        "redis://h?",
        &[
            ("Prefix=a", "`prefix`"),
            ("prefx=a", "`prefix`"),
            ("keyPrefix=a", "`prefix`"),
            ("namespace=a", "`prefix`"),
            ("timeuot=1s", "`timeout`"),
            ("restart-grace=1s", "`restart_grace`"),
            ("restartGrace=1s", "`restart_grace`"),
            ("%20restart_grace=1s", "`restart_grace`"),
            ("replica=1", "`replicas`"),
            ("allow_evictions=1", "`allow_eviction`"),
            ("tls-ca-file=a", "`tls_ca_file`"),
            ("databse=1", "`database`"),
            ("pasword=hunter2", "`password`"),
            ("max_result_size=1", "builder"),
        ],
    );
}

#[test]
fn other_libraries_tuning_is_only_reported() {
    let names = "socket_timeout socket_connect_timeout socket_keepalive socket_read_size \
        health_check_interval retry_on_timeout max_connections decode_responses client_name \
        encoding connectTimeout maxRetriesPerRequest enableReadyCheck lazyConnect keepAlive name \
        sentinelCommandTimeout clusterRetryStrategy dial_timeout read_timeout pool_size \
        min_idle_conns max_redirects route_by_latency read_only clientName libraryName \
        network_timeout reconnect_attempts driver size visibility_timeout ttl_seconds";
    for name in names.split(' ') {
        let parsed = parse(&format!("redis://h?{name}=1")).unwrap();
        assert_eq!(parsed.ignored, [Some(name.to_owned())]);
    }
    let both = parse("redis://h?keyPrefix=cache:&prefix=locks:").unwrap();
    assert_eq!(both.options.prefix.unwrap(), "locks:");
}

#[test]
fn the_rest_of_a_password_is_never_shown() {
    for url in [
        "redis://h?password=a&hunter2",
        "redis://h?PWD=a&hunter2=b",
        "redis://u:1?hunter2=b@h",
    ] {
        assert_eq!(parse(url).unwrap().ignored, [None], "{url}");
    }
    assert_refused(
        "redis://h?pass=a&",
        &[
            ("hunter2_host", "an option"),
            ("timeout=hunter2", "`timeout`"),
            ("protocol=hunter2", "`protocol`"),
            ("#hunter2", "%23"),
        ],
    );
}

#[test]
fn durations_follow_the_attributes_rule() {
    assert_refused(
        "redis://h?",
        &[
            ("restart_grace=5M", "minutes"),
            ("restart_grace=101years", "100 years"),
            ("restart_grace=forever", "only `wait`"),
            ("timeout=5", "no unit"),
            ("timeout=99ms", "100ms"),
        ],
    );
    let builder = || Locks::builder("memory://");
    let longest = crate::duration::LONGEST;
    for set in [crate::Builder::timeout, crate::Builder::restart_grace] {
        set(builder(), longest).build().unwrap();
        let error = set(builder(), longest * 2).build().unwrap_err();
        assert!(error.to_string().contains("100 years"), "{error}");
    }
}
