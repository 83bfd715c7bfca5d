//! The commands that a server ran, from `MONITOR`.

const MARK: &str = "end-of-recording";

/// One command that a server ran.
#[derive(Clone, Debug)]
pub struct Command {
    /// The client's address, or `lua` for a command inside a script.
    pub client: String,
    /// The command's name, in capitals.
    pub name: String,
    /// Its arguments, with the server's escapes left in.
    pub args: Vec<String>,
}

impl Command {
    /// Whether a client sent it, rather than a script.
    pub fn is_request(&self) -> bool {
        self.client != "lua"
    }

    /// Reads `1700000000.1 [0 127.0.0.1:4000] "SET" "key" "value"`.
    fn parse(line: &str) -> Option<Self> {
        let (origin, words) = line.split_once("] \"")?;
        let mut words = words.strip_suffix('"')?.split("\" \"");
        Some(Self {
            client: origin.splitn(3, ' ').nth(2)?.to_owned(),
            name: words.next()?.to_uppercase(),
            args: words.map(str::to_owned).collect(),
        })
    }
}

/// A recording of a server's commands, but for those that came through its unix socket.
pub struct Monitor {
    feed: redis::Connection,
    marker: redis::Connection,
}

impl Monitor {
    pub(crate) fn new(mut feed: redis::Connection, marker: redis::Connection) -> Self {
        redis::cmd("MONITOR")
            .exec(&mut feed)
            .expect("MONITOR is allowed");
        Self { feed, marker }
    }

    /// Every command since the last call, those inside scripts included.
    pub fn commands(&mut self) -> Vec<Command> {
        redis::cmd("ECHO")
            .arg(MARK)
            .exec(&mut self.marker)
            .expect("the server answers");
        std::iter::repeat_with(|| {
            let line = self.feed.recv_response().expect("the feed stays open");
            let line: String = redis::from_redis_value(line).expect("the feed is text");
            Command::parse(&line).unwrap_or_else(|| panic!("cannot read {line:?}"))
        })
        .take_while(|command| command.args != [MARK])
        .filter(|command| !command.client.starts_with("unix:"))
        .collect()
    }

    /// The commands that clients sent since the last call.
    pub fn requests(&mut self) -> Vec<Command> {
        self.commands()
            .into_iter()
            .filter(Command::is_request)
            .collect()
    }
}
