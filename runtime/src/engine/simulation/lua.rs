//! Runs a script on a keyspace, in the Lua 5.1 that Redis has.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::mem;

use mlua::{Function, IntoLua, Lua, Value as LuaValue, Variadic};
use redis::Value;

use super::keyspace::{Keyspace, WrongType};

/// The scripts catch their own errors, but here nothing gives them cause for one. In place of
/// MessagePack, each value is a line that starts with its type.
const PRELUDE: &str = r"
    local execute = ...
    redis = { pcall = execute }
    function redis.call(...)
      local reply = execute(...)
      if type(reply) == 'table' and reply.err then error(reply.err, 2) end
      return reply
    end
    function pcall(operation, ...) return true, operation(...) end

    cmsgpack = {}
    function cmsgpack.pack(...)
      local lines = { ... }
      for i = 1, select('#', ...) do
        lines[i] = type(lines[i]) == 'number' and string.format('n%.17g\n', lines[i]) or 's' .. lines[i] .. '\n'
      end
      return table.concat(lines)
    end
    function cmsgpack.unpack(packed)
      local values = {}
      for kind, text in string.gmatch(packed, '(.)([^\n]*)\n') do
        values[#values + 1] = kind == 'n' and tonumber(text) or text
      end
      return unpack(values)
    end

    local function refuse(_, name) error('no such global: ' .. name, 2) end
    KEYS, ARGV = {}, {}
    setmetatable(_G, { __index = refuse, __newindex = refuse })
";

thread_local! {
    static LUA: Lua = {
        let lua = Lua::new();
        let execute = lua.create_function(execute).unwrap();
        lua.load(PRELUDE).call::<()>(execute).unwrap();
        lua
    };
    /// By source, for all runs: hashing and compiling would take most of their time.
    static COMPILED: RefCell<BTreeMap<String, (String, Function)>> = RefCell::default();
}

/// Gives the script's hash with it.
pub(super) fn compile(source: &str) -> (String, Function) {
    let compile = || {
        let function = LUA.with(|lua| lua.load(source).set_name("script").into_function());
        (
            redis::Script::new(source).get_hash().into(),
            function.unwrap(),
        )
    };
    COMPILED.with_borrow_mut(|all| all.entry(source.into()).or_insert_with(compile).clone())
}

pub(super) fn run(
    script: &Function,
    keys: &[&str],
    arguments: &[&str],
    keyspace: &mut Keyspace,
) -> Value {
    LUA.with(|lua| {
        lua.globals().raw_set("KEYS", keys).unwrap();
        lua.globals().raw_set("ARGV", arguments).unwrap();
        lua.set_app_data(mem::take(keyspace));
        let reply = script.call(()).unwrap_or_else(|error| panic!("{error}"));
        *keyspace = lua.remove_app_data().unwrap();
        from_lua(reply)
    })
}

/// The values in what `cmsgpack.pack` made.
pub(super) fn unpack(packed: &str) -> Vec<&str> {
    packed.lines().map(|line| &line[1..]).collect()
}

fn execute(lua: &Lua, words: Variadic<String>) -> mlua::Result<LuaValue> {
    let words: Vec<_> = words.iter().map(String::as_str).collect();
    match lua.app_data_mut::<Keyspace>().unwrap().execute(&words) {
        Ok(reply) => to_lua(lua, reply),
        Err(WrongType) => lua.create_table_from([("err", "WRONGTYPE")])?.into_lua(lua),
    }
}

fn to_lua(lua: &Lua, reply: Value) -> mlua::Result<LuaValue> {
    match reply {
        Value::Int(number) => number.into_lua(lua),
        Value::BulkString(text) => lua.create_string(text)?.into_lua(lua),
        Value::Okay => lua.create_table_from([("ok", "OK")])?.into_lua(lua),
        Value::SimpleString(text) => lua.create_table_from([("ok", text)])?.into_lua(lua),
        Value::Array(items) => {
            let items = items.into_iter().map(|item| to_lua(lua, item));
            items.collect::<Result<Vec<_>, _>>()?.into_lua(lua)
        }
        _ => false.into_lua(lua),
    }
}

fn from_lua(reply: LuaValue) -> Value {
    match reply {
        LuaValue::Integer(number) => Value::Int(number),
        LuaValue::Number(number) => Value::Int(number as i64),
        LuaValue::Boolean(true) => Value::Int(1),
        LuaValue::String(text) => Value::BulkString(text.as_bytes().to_vec()),
        LuaValue::Table(items) => Value::Array(
            items
                .sequence_values()
                .map(|it| from_lua(it.unwrap()))
                .collect(),
        ),
        _ => Value::Nil,
    }
}
