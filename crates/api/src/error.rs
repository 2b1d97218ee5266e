use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

pub type Result<T> = std::result::Result<T, Error>;

/// What went wrong. A code never changes its meaning; new codes may appear.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Code {
    InvalidJson,
    InvalidRequest,
    UnknownField,
    UnknownTemplate,
    InvalidImage,
    PullFailed,
    BuildFailed,
    NotReady,
    GpuUnavailable,
    UnknownUser,
    InvalidLimit,
    UnenforceableLimit,
    Unsupported,
    Unauthenticated,
    Forbidden,
    PolicyDenied,
    NotFound,
    PolicyNotFound,
    SecretNotFound,
    ApprovalNotFound,
    SandboxNotFound,
    WorkspaceNotFound,
    SnapshotNotFound,
    VolumeNotFound,
    VolumeInUse,
    ReviewNotFound,
    TaskNotFound,
    CheckFailed,
    Conflict,
    ProcessNotFound,
    ProcessEnded,
    StdinClosed,
    ContextBusy,
    PathNotFound,
    PathExists,
    PermissionDenied,
    NotAFile,
    NotAFolder,
    FolderNotEmpty,
    NoMatch,
    AmbiguousMatch,
    PortNotOpen,
    BadGateway,
    TooManyConnections,
    MethodNotAllowed,
    AmbiguousId,
    NameTaken,
    IdempotencyConflict,
    SandboxNotRunning,
    ProcessLimit,
    TooLarge,
    QuotaExceeded,
    BudgetExceeded,
    ServerFull,
    DiskFull,
    DataDiskFull,
    HostUnsupported,
    DataDirInUse,
    AuditUnavailable,
    Unreachable,
    Unavailable,
    #[serde(other)]
    Internal,
}

impl Code {
    pub fn http_status(self) -> u16 {
        use Code::*;
        match self {
            InvalidJson | InvalidRequest | UnknownField | UnknownTemplate | InvalidImage | BuildFailed
            | UnknownUser | InvalidLimit | UnenforceableLimit | Unsupported | NotAFile | NotAFolder | AmbiguousId => {
                400
            }
            Unauthenticated => 401,
            BudgetExceeded => 402,
            Forbidden | PolicyDenied | PermissionDenied => 403,
            NotFound | SandboxNotFound | WorkspaceNotFound | ProcessNotFound | PathNotFound | PolicyNotFound
            | SecretNotFound | ApprovalNotFound | SnapshotNotFound | VolumeNotFound | ReviewNotFound | TaskNotFound => {
                404
            }
            MethodNotAllowed => 405,
            NameTaken | IdempotencyConflict | SandboxNotRunning | ProcessLimit | ProcessEnded | StdinClosed
            | ContextBusy | PathExists | FolderNotEmpty | NoMatch | AmbiguousMatch | VolumeInUse | CheckFailed
            | Conflict => 409,
            TooLarge => 413,
            QuotaExceeded | ServerFull | GpuUnavailable | TooManyConnections => 429,
            Internal => 500,
            BadGateway | PullFailed | NotReady => 502,
            HostUnsupported | DataDirInUse | Unreachable | PortNotOpen | AuditUnavailable | Unavailable => 503,
            DiskFull | DataDiskFull => 507,
        }
    }
}

/// What failed, on what, and what to do next.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Error {
    pub code: Code,
    pub message: String,
    pub hint: String,
    /// In a cluster: nothing was done, and this worker, or if it is empty any other, may do it.
    #[serde(skip)]
    pub elsewhere: Option<Box<str>>,
}

/// The body of every failed request.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct ErrorBody {
    pub error: Error,
}

impl Error {
    pub fn new(code: Code, message: impl Into<String>, hint: impl Into<String>) -> Self {
        Self { code, message: message.into(), hint: hint.into(), elsewhere: None }
    }

    pub fn on_worker(what: impl std::fmt::Display, worker: &str) -> Self {
        let hint = "retry shortly; if that worker is lost, the cluster takes over from it";
        let error =
            Self::new(Code::Unavailable, format!("{what} is on worker {worker}, which does not serve it now"), hint);
        Self { elsewhere: Some(worker.into()), ..error }
    }

    pub fn moving(what: impl std::fmt::Display) -> Self {
        let error = Self::new(Code::Unavailable, format!("{what} is moving to another worker"), "retry shortly");
        Self { elsewhere: Some(Box::default()), ..error }
    }

    /// For a failure before anything has run. It is marked if another worker may have what this one lacks.
    pub fn for_another_worker(self) -> Self {
        use Code::*;
        let is_lack = matches!(self.code, ServerFull | GpuUnavailable | DataDiskFull | Unsupported | HostUnsupported);
        Self { elsewhere: self.elsewhere.or(is_lack.then(Box::default)), ..self }
    }

    pub fn invalid(message: impl Into<String>, hint: impl Into<String>) -> Self {
        Self::new(Code::InvalidRequest, message, hint)
    }

    pub fn internal(message: impl std::fmt::Display) -> Self {
        Self::new(Code::Internal, message.to_string(), "run `stockade doctor` on the server's host, and read its log")
    }

    pub fn data_disk_full(detail: impl std::fmt::Display) -> Self {
        Self::new(
            Code::DataDiskFull,
            format!("the disk that holds the server's data directory is full: {detail}"),
            "delete sandboxes with `stockade rm`, or free space on that disk",
        )
    }

    pub fn sandbox_not_found(reference: impl std::fmt::Display) -> Self {
        Self::new(
            Code::SandboxNotFound,
            format!("there is no sandbox `{reference}` in this project"),
            "list sandboxes with `stockade ls`; it may have been deleted or have expired",
        )
    }

    pub fn task_not_found(name: &crate::Name) -> Self {
        let message = format!("no sandbox of this project has had the task `{name}`");
        Self::new(
            Code::TaskNotFound,
            message,
            "`stockade cost --by task` lists tasks; `--task NAME` puts a sandbox in one",
        )
    }

    /// An I/O failure in the server's data directory.
    pub fn data_io(action: &str, error: &std::io::Error) -> Self {
        match error.kind() {
            std::io::ErrorKind::StorageFull | std::io::ErrorKind::QuotaExceeded => {
                Self::data_disk_full(format_args!("cannot {action}"))
            }
            _ => Self::internal(format_args!("cannot {action}: {error}")),
        }
    }
}

impl std::fmt::Display for Error {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}; {}", self.message, self.hint)
    }
}

impl std::error::Error for Error {}
