//! What the name of a query option means, to us and to the libraries that may share the URL.

/// Something that a URL's query can say.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Setting {
    Prefix,
    Timeout,
    RestartGrace,
    Replicas,
    AllowEviction,
    Database,
    User,
    Password,
    Protocol,
    Role,
    Family,
    Cluster,
    Master,
    SentinelUser,
    SentinelPassword,
    Tls,
    CaFile,
    CertFile,
    KeyFile,
    ServerName,
    SkipVerify,
    Verify,
    CheckHostname,
}

pub(super) enum Meaning {
    Setting(Setting),
    /// Probably meant as this option.
    NearMiss(&'static str),
    /// Says where or how to connect, in a way that we do not follow. Has the advice.
    Unsupported(&'static str),
    /// Another library's pool size, retry count or the like.
    Tuning,
}

/// Our own options, which have one spelling.
const OURS: &[(&str, Setting)] = &[
    ("prefix", Setting::Prefix),
    ("timeout", Setting::Timeout),
    ("restart_grace", Setting::RestartGrace),
    ("replicas", Setting::Replicas),
    ("allow_eviction", Setting::AllowEviction),
    ("sentinel_username", Setting::SentinelUser),
    ("sentinel_password", Setting::SentinelPassword),
    ("tls_ca_file", Setting::CaFile),
    ("tls_cert_file", Setting::CertFile),
    ("tls_key_file", Setting::KeyFile),
    ("tls_server_name", Setting::ServerName),
    ("tls_insecure_skip_verify", Setting::SkipVerify),
];

/// Other libraries' names for what we can do. Case and punctuation do not count.
const SHARED: &[(&str, Setting)] = &[
    ("db database db_index virtual_host", Setting::Database),
    ("user username", Setting::User),
    ("pass password passwd pwd", Setting::Password),
    ("protocol", Setting::Protocol),
    ("role", Setting::Role),
    ("family", Setting::Family),
    ("cluster cluster_mode redis_cluster", Setting::Cluster),
    (
        "master master_name service_name sentinel_master sentinel_master_id sentinel_service_name",
        Setting::Master,
    ),
    ("tls ssl use_tls use_ssl secure", Setting::Tls),
    ("ssl_ca_certs ssl_ca_file ca_file cacert", Setting::CaFile),
    ("ssl_certfile", Setting::CertFile),
    ("ssl_keyfile", Setting::KeyFile),
    ("servername sni", Setting::ServerName),
    (
        "skip_verify insecure insecure_skip_verify",
        Setting::SkipVerify,
    ),
    (
        "ssl_cert_reqs verify_peer verify_mode reject_unauthorized tls_reject_unauthorized",
        Setting::Verify,
    ),
    ("ssl_check_hostname", Setting::CheckHostname),
];

/// Names that mean one of our options without being spelled like it.
const SYNONYMS: &[(&str, &str)] = &[
    ("key_prefix global_keyprefix namespace", "prefix"),
    ("grace grace_period restart_grace_period", "restart_grace"),
    ("min_replicas num_replicas wait_replicas", "replicas"),
    ("eviction allow_evict", "allow_eviction"),
];

/// A name with one of these words tunes a client, whatever else it mentions.
const TUNING_WORDS: &str = "timeout interval delay backoff retry retries attempts redirects \
    redirections refresh pool connections keepalive size agent";

/// A name with one of these words says where or how to connect.
const CONNECTION_WORDS: &[(&str, &str)] = &[
    (
        "sentinel sentinels master",
        "write Sentinel as `redis-sentinel://host1:26379,host2:26379/0#master`",
    ),
    (
        "cluster nodes",
        "write a cluster as `redis-cluster://host1:6379,host2:6379`",
    ),
    (
        "tls ssl sslmode starttls ca cert certs certfile keyfile certificate ciphers verify",
        "its TLS options are `tls_ca_file`, `tls_cert_file`, `tls_key_file`, `tls_server_name` \
         and `tls_insecure_skip_verify`",
    ),
    (
        "auth user username pass password passphrase secret token credential credentials iam",
        "write credentials as `redis://user:password@host`",
    ),
    (
        "host hosts hostname port addr addrs address endpoint url path socket unix network nat \
         proxy ssh db dbindex database select replicaonly slaveonly",
        "write the address as `redis://host:6379/0` or `unix:///path?db=0`",
    ),
];

pub(super) fn meaning(name: &str) -> Meaning {
    if let Some(&(_, setting)) = OURS.iter().find(|(ours, _)| *ours == name) {
        return Meaning::Setting(setting);
    }
    let plain = letters(name);
    let is_listed = |names: &str| names.split(' ').any(|known| letters(known) == plain);
    if let Some(&(_, setting)) = SHARED.iter().find(|(names, _)| is_listed(names)) {
        return Meaning::Setting(setting);
    }
    if let Some(&(_, ours)) = SYNONYMS.iter().find(|(names, _)| is_listed(names)) {
        return Meaning::NearMiss(ours);
    }
    if is_listed("max_result_size") {
        return Meaning::Unsupported("give `max_result_size` to the builder");
    }
    if let Some(known) = nearest(&plain) {
        return Meaning::NearMiss(known);
    }

    let mut words = words(name);
    words.push(plain);
    let mentions = |list: &str| {
        list.split(' ')
            .any(|it| words.iter().any(|word| word == it))
    };
    match CONNECTION_WORDS.iter().find(|(list, _)| mentions(list)) {
        Some((_, advice)) if !mentions(TUNING_WORDS) => Meaning::Unsupported(advice),
        _ => Meaning::Tuning,
    }
}

/// The known name that `plain` is a typo of. A short name is a typo away from too many real words.
fn nearest(plain: &str) -> Option<&'static str> {
    let known = OURS.iter().chain(SHARED);
    known
        .flat_map(|(names, _)| names.split(' '))
        .filter_map(|name| {
            let known = letters(name);
            let allowed = match known.len() {
                ..6 => 0,
                6..8 => 1,
                8.. => 2,
            };
            let typos = (known.len().abs_diff(plain.len()) <= allowed)
                .then(|| strsim::osa_distance(&known, plain))?;
            (typos <= allowed).then_some((typos, name))
        })
        .min_by_key(|&(typos, _)| typos)
        .map(|(_, name)| name)
}

/// `name` in lower case, without punctuation.
fn letters(name: &str) -> String {
    name.to_lowercase()
        .replace(|c: char| !c.is_alphanumeric(), "")
}

/// The words of `snake_case`, `camelCase` or `tls[nested]`, in lower case.
fn words(name: &str) -> Vec<String> {
    let characters: Vec<char> = name.chars().collect();
    characters
        .chunk_by(|a, b| a.is_alphabetic() && !(a.is_lowercase() && b.is_uppercase()))
        .map(|word| letters(&String::from_iter(word)))
        .collect()
}
