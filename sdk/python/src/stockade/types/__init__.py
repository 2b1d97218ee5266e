"""What the calls of `stockade` take and give. Fields are named as in the REST API."""

from ._access import Approval, Explanation, IdentityToken, IssuedKey, Key, NamedPolicy, Secret
from ._commands import Denial, Event, Offsets, Outcome, Output, ProcessInfo, ProcessOutput, Raised, Result, RichResult, Skipped, Started, ToolResult
from ._files import ChangedFile, FileChange, FileEntry, FileVersion, Match, Matches, Promotion, Review, Tip, Upload
from ._options import Command, CommandOptions, Content, ExecOptions, KeyOptions, Limits, OnIdle, PolicyOptions, Quotas, RunOptions, SandboxOptions, TemplateSettings, TerminalSize, Tier, VolumeMount
from ._sandboxes import Expiring, Restored, SandboxInfo, SignedUrl, Snapshot, Volume
from ._templates import BuildLog, BuildStep, Pruned, PullProgress, Template, TemplateEvent

__all__ = ['Approval', 'BuildLog', 'BuildStep', 'ChangedFile', 'Command', 'CommandOptions', 'Content', 'Denial', 'Event', 'ExecOptions', 'Expiring', 'Explanation', 'FileChange', 'FileEntry', 'FileVersion', 'IdentityToken', 'IssuedKey', 'Key', 'KeyOptions', 'Limits', 'Match', 'Matches', 'NamedPolicy', 'Offsets', 'OnIdle', 'Outcome', 'Output', 'PolicyOptions', 'ProcessInfo', 'ProcessOutput', 'Promotion', 'Pruned', 'PullProgress', 'Quotas', 'Raised', 'Restored', 'Result', 'Review', 'RichResult', 'RunOptions', 'SandboxInfo', 'SandboxOptions', 'Secret', 'SignedUrl', 'Skipped', 'Snapshot', 'Started', 'Template', 'TemplateEvent', 'TemplateSettings', 'TerminalSize', 'Tier', 'Tip', 'ToolResult', 'Upload', 'Volume', 'VolumeMount']
