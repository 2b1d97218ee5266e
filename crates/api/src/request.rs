//! The bodies of create, exec and run. Run has the fields of both, so one macro declares all three.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{Language, LimitsRequest, Name, OnIdle, SentFile, TerminalSize, Tier, VolumeMount, WorkspaceId};

macro_rules! request {
    ($(#[$doc:meta])* $name:ident { $($(#[$field_doc:meta])* $field:ident: ($($kind:tt)+),)+ }) => {
        $(#[$doc])*
        #[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
        #[serde(deny_unknown_fields)]
        pub struct $name {
            /// Variables. A command's own win over its sandbox's, and those over the template's.
            #[serde(skip_serializing_if = "Option::is_none")]
            pub env: Option<BTreeMap<String, String>>,
            $($(#[$field_doc])* #[serde(skip_serializing_if = "Option::is_none")] pub $field: Option<$($kind)+>,)+
        }
    };
}

macro_rules! requests {
    (
        create { $($(#[$create_doc:meta])* $create:ident: $create_kind:tt,)+ }
        exec { $($(#[$exec_doc:meta])* $exec:ident: $exec_kind:tt,)+ }
    ) => {
        request! {
            /// Every field is optional.
            CreateSandbox { $($(#[$create_doc])* $create: $create_kind,)+ }
        }
        request! {
            /// Give one of `command`, `argv`, `code` and `sftp`; or only `tty`, for the user's shell.
            ExecRequest { $($(#[$exec_doc])* $exec: $exec_kind,)+ }
        }
        request! {
            /// The fields of create, with those of exec.
            RunRequest { $($(#[$create_doc])* $create: $create_kind,)+ $($(#[$exec_doc])* $exec: $exec_kind,)+ }
        }

        impl RunRequest {
            pub fn join(create: CreateSandbox, exec: ExecRequest) -> Self {
                let env = Some(create.env.into_iter().chain(exec.env).flatten().collect());
                Self { env, $($create: create.$create,)+ $($exec: exec.$exec,)+ }
            }

            pub fn split(self) -> (CreateSandbox, ExecRequest) {
                (
                    CreateSandbox { env: self.env, $($create: self.$create,)+ },
                    ExecRequest { env: None, $($exec: self.$exec,)+ },
                )
            }
        }
    };
}

requests! {
    create {
        /// A template, a snapshot, or an image with a `:` or `/` in it, which is pulled if need be. By default `host`.
        template: (String),
        /// By default `container`; or for a run of `code` that asks for nothing of a machine, `isolate`.
        tier: (Tier),
        /// Unique in the project.
        name: (Name),
        /// Return the sandbox of this name if there is one.
        reuse: (bool),
        /// Groups sandboxes.
        task: (Name),
        labels: (BTreeMap<String, String>),
        limits: (LimitsRequest),
        /// How many of the server's GPUs it gets to itself.
        gpus: (u32),
        /// A hard end, in seconds from creation.
        ttl_s: (u64),
        /// Seconds without a request or an unfinished command before `on_idle` applies. By default 900.
        idle_s: (u64),
        /// By default `delete`, or `stop` for a named sandbox.
        on_idle: (OnIdle),
        /// It is deleted once it has been stopped for this many seconds. By default it is kept.
        retention_s: (u64),
        volumes: (Vec<VolumeMount>),
        /// An upload to show, writable, at `/workspace`.
        workspace: (WorkspaceId),
        /// Ports whose previews need no key and no signed URL.
        public_ports: (Vec<u16>),
        /// Hosts that it may connect to, each as `HOST[:PORT]` or `@GROUP`. They are added to `policy`.
        allow: (Vec<String>),
        /// Secrets that it may use. Their hosts are added to `policy`.
        secrets: (Vec<Name>),
        /// A stored policy's name, or the text of a policy file. By default the key's.
        policy: (String),
        /// What the sandbox is for. The policy's `tools` may give that a tier.
        tool: (Name),
    }
    exec {
        /// Shell text, for bash or else sh.
        command: (String),
        /// A program and its arguments, run without a shell.
        argv: (Vec<String>),
        /// Source text for an interpreter that keeps its state from call to call.
        code: (String),
        /// Streams only: runs an SFTP server on standard input and output. The template needs none of its own.
        sftp: (bool),
        /// The language of `code`. By default `python`.
        lang: (Language),
        /// Which interpreter runs `code`. By default the one that is named after its language.
        context: (Name),
        /// With `code`: written before it runs.
        files: (Vec<SentFile>),
        /// With `code`: the paths of files to give back once it has run, up to 16 MiB in all. One that is not there is left out.
        collect: (Vec<String>),
        /// Starts from the folder, variables and functions that the last command with this name left.
        shell_name: (Name),
        /// Replies with the process as soon as it has started.
        detach: (bool),
        /// Runs on a terminal, whose input stays open. All output counts as standard output.
        tty: (TerminalSize),
        /// By default `/workspace` if there is one, else the template's folder or the user's home.
        cwd: (String),
        /// A name or `uid[:gid]`. By default the template's user.
        user: (String),
        /// Text for standard input.
        stdin: (String),
        /// Streams and `detach` only: leave standard input open for the process's `stdin` route.
        open_stdin: (bool),
        /// Ends the command and all its descendants after this many seconds.
        timeout_s: (f64),
        /// Buffered results only: past this many bytes over both streams, the head and tail stay. By default 16384.
        max_output_bytes: (u64),
        /// Buffered results only: keep escape sequences, redrawn lines and repeated lines.
        raw: (bool),
    }
}
