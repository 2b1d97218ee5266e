//! Named shells. Each command is a new shell that first reads the state that the last one wrote down.
//!
//! No shell waits between commands, so none can hang, be left inside a quote or be lost to `exit` or a timeout; and each
//! command has its own output, status and descendants, as any other.

use std::fmt::Write;
use std::fs::{self, DirBuilder};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};

use stockade_wire::{Failure, NamedShell};

use crate::files::failed;

/// Variables that the shell keeps for itself.
const OWN: &str = "__stockade_*|BASH|BASH[OP]*|BASH_[ACLRSV]*|BASH_EXECUTION_STRING|BASH_MONOSECONDS|COMP_WORDBREAKS|\
                   DIRSTACK|EPOCH*SECONDS|EPOCHREALTIME|EUID|FUNCNAME|GROUPS|HISTCMD|LINENO|OPTIND|PIPESTATUS|PPID|\
                   PWD|RANDOM|SECONDS|SHELLOPTS|SHLVL|SRANDOM|TERM|UID|_";

/// What the shell is started with. All else comes in variables, which other users cannot read and `pkill -f` does not match.
pub const BOOTSTRAP: &str = r#"eval "$__stockade_0""#;

/// `inherited` names the variables that the shell is started with otherwise.
pub fn variables<'a>(
    named: &NamedShell,
    command: String,
    inherited: impl Iterator<Item = &'a str>,
    is_bash: bool,
    keeps_state: bool,
) -> Result<Vec<(String, String)>, Failure> {
    let folder = state_folder();
    own_folder(&folder).map_err(failed("keep the shell's state in", &folder))?;
    let (mut note, mut apply, mut undo, mut unchanged) = <(String, String, String, String)>::default();
    let given = named.env.iter().filter(|(name, _)| is_identifier(name));
    for (index, (name, _)) in given.clone().enumerate() {
        let (new, had, old) =
            (format!("__stockade_new{index}"), format!("__stockade_had{index}"), format!("__stockade_old{index}"));
        let _ = write!(note, "{new}=$__stockade_{0}; unset __stockade_{0}; ", index + 3);
        let _ = write!(apply, r#"{had}=${{{name}+1}} {old}=${{{name}-}}; export {name}="${new}"; "#);
        let _ = write!(
            undo,
            r#"[ "${{{name}-}}" != "${new}" ] || {{ unset {name}; [ ! "${had}" ] || export {name}="${old}"; }}; "#
        );
        let _ = write!(undo, "unset {new} {had} {old}; ");
    }
    // What is as the sandbox gave it is not written down, so that it follows the sandbox.
    for (index, name) in inherited.filter(|name| is_identifier(name) && !["PWD", "TERM"].contains(name)).enumerate() {
        let base = format!("__stockade_base{index}");
        let _ = write!(note, "{base}=${{{name}-}}; ");
        let _ = write!(
            unchanged,
            r#"[ "${{{name}+1}}" ] || echo unset {name}; [ "${{{name}-}}" != "${base}" ] || unset {name}; "#
        );
        let _ = write!(unchanged, "unset {base}; ");
    }
    let (prepare, dump) = if is_bash { ("shopt -s expand_aliases; ", bash_dump()) } else { ("", POSIX_DUMP.into()) };
    let (options, read) = if is_bash { ("$SHELLOPTS", "<") } else { ("$-", "command -p cat ") };
    let enter = if named.moves { r#"__stockade_folder=$__stockade_start; "# } else { "" };
    let saved = if keeps_state { "" } else { "1" };
    // A call that changes nothing writes nothing, so that it takes back nothing of one that ran beside it.
    // One line, so that the command's own lines count from 1, and all of it is parsed before an alias could apply.
    let script = format!(
        r#"__stockade_file=$__stockade_1 __stockade_command=$__stockade_2 __stockade_start=$PWD __stockade_saved={saved};
        unset __stockade_0 __stockade_1 __stockade_2; {note}
        __stockade_folder=$PWD __stockade_options= __stockade_trace=; {prepare}
        __stockade_save() {{
            __stockade_set={options}; set +eux; [ ! "$__stockade_saved" ] || return 0; __stockade_saved=1;
            (set -- "$__stockade_file" "$__stockade_loaded"; unset -f __stockade_save; unset __stockade_loaded;
                __stockade_folder=$PWD; __stockade_state=$({undo} {unchanged} {dump}) || exit;
                [ "$__stockade_state" = "$2" ] || {{
                    command printf '%s\n' "$__stockade_state" >|"$1.$$" && command -p mv -f "$1.$$" "$1";
                }} || {{ command -p rm -f "$1.$$"; exit 1; }}
            ) || echo "stockade: cannot keep the shell's state; the disk may be full, or a variable too long" >&3;
        }};
        __stockade_loaded=; [ ! -f "$__stockade_file" ] || __stockade_loaded=$({read}"$__stockade_file");
        eval "$__stockade_loaded"; {enter} {apply}
        trap '{{ __stockade_save; }} 3>&2 2>/dev/null' EXIT;
        __stockade_back=${{OLDPWD-}}; command cd -- "$__stockade_folder" 2>/dev/null || {{
            echo "stockade: the shell's folder $__stockade_folder is gone, so this command did not run; it is now in $PWD" >&2;
            exit 1;
        }};
        [ ! "$__stockade_back" ] || OLDPWD=$__stockade_back;
        eval "$__stockade_options"; eval "$__stockade_trace$__stockade_command";
        {{ __stockade_status=$?; __stockade_save; }} 3>&2 2>/dev/null; exit "$__stockade_status""#
    );
    let file = folder.join(&named.name).with_added_extension("state").to_string_lossy().into_owned();
    let values = [script.replace('\n', " "), file, command].into_iter().chain(given.map(|(_, value)| value.clone()));
    Ok(values.enumerate().map(|(index, value)| (format!("__stockade_{index}"), value)).collect())
}

/// Options for parsing come before the functions that need them, and aliases after all that they could change.
fn bash_dump() -> String {
    let names: String =
        ('A'..='Z').chain('a'..='z').chain(['_']).map(|first| format!(r#" "${{!{first}@}}""#)).collect();
    format!(
        r#"builtin shopt -p; builtin shopt -u nocasematch; builtin umask -p; builtin declare -f;
        for __stockade_name in{names}; do
            case $__stockade_name in {OWN}) ;; *) builtin declare -p "$__stockade_name";; esac;
        done;
        for ((__stockade_at = ${{#DIRSTACK[@]}} - 1; __stockade_at > 0; __stockade_at--)); do
            builtin printf 'pushd -n %q >/dev/null\n' "${{DIRSTACK[__stockade_at]}}";
        done;
        builtin alias -p; __stockade_options= __stockade_trace=;
        [[ :$__stockade_set: != *:xtrace:* ]] || __stockade_trace="set -x; ";
        for __stockade_name in allexport errexit errtrace noclobber noglob nounset pipefail; do
            [[ :$__stockade_set: != *:$__stockade_name:* ]] || __stockade_options+="set -o $__stockade_name; ";
        done;
        builtin declare -p __stockade_folder __stockade_options __stockade_trace"#
    )
}

/// A plain `sh` cannot list its functions.
const POSIX_DUMP: &str = r#"__stockade_options= __stockade_trace=;
    case $__stockade_set in *x*) __stockade_trace="set -x; ";; esac;
    for __stockade_name in a e f u C; do
        case $__stockade_set in *$__stockade_name*) __stockade_options="${__stockade_options}set -$__stockade_name; ";; esac;
    done;
    unset __stockade_file __stockade_command __stockade_start __stockade_saved LINENO PPID PWD TERM _;
    command -p printf 'umask '; umask; set; export -p"#;

pub fn is_identifier(name: &str) -> bool {
    !name.starts_with(|c: char| c.is_ascii_digit()) && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
}

pub fn quoted(words: &[String]) -> String {
    words.iter().map(|word| format!("'{}'", word.replace('\'', r"'\''"))).collect::<Vec<_>>().join(" ")
}

/// On the sandbox's disk, so that shells outlast a stop.
fn state_folder() -> PathBuf {
    let parent = if Path::new("/var/tmp").is_dir() { "/var/tmp" } else { "/tmp" };
    format!("{parent}/.stockade-shells-{}", rustix::process::geteuid().as_raw()).into()
}

/// The state is run as a script, so no other user may have a hand in it.
fn own_folder(folder: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
    let found = fs::symlink_metadata(folder)?;
    let is_own = found.is_dir() && found.uid() == rustix::process::geteuid().as_raw();
    if is_own { Ok(()) } else { Err(io::ErrorKind::PermissionDenied.into()) }
}
