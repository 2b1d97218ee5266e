//! What a model reads of each tool. Every word here is paid for in each of its requests.

use rmcp::model::{Tool, ToolAnnotations};
use serde_json::{Map, Value, json};

/// A parameter's name, with a `?` if it is optional; its type; and its description.
type Parameter = (&'static str, &'static str, &'static str);

const PATH: Parameter = ("path", "string", "");
const TIMEOUT: Parameter = ("timeout_s?", "number", "Default 120");

fn tool(name: &'static str, description: &'static str, parameters: &[Parameter]) -> Tool {
    let property = |&(name, kind, description): &Parameter| {
        let schema = if description.is_empty() {
            json!({ "type": kind })
        } else {
            json!({ "type": kind, "description": description })
        };
        (name.trim_end_matches('?').to_owned(), schema)
    };
    let required: Vec<&str> = parameters.iter().map(|it| it.0).filter(|name| !name.ends_with('?')).collect();
    let properties = Value::Object(parameters.iter().map(property).collect());
    let schema = [("type", json!("object")), ("properties", properties), ("required", json!(required))];
    Tool::new(name, description, schema.into_iter().map(|(key, value)| (key.to_owned(), value)).collect::<Map<_, _>>())
}

fn reading(tool: Tool) -> Tool {
    tool.annotate(ToolAnnotations::new().read_only(true))
}

pub fn all() -> Vec<Tool> {
    vec![
        tool(
            "run",
            "Run a bash command in the sandbox. Its folder and variables carry over to the next. Long output keeps its head and tail.",
            &[
                ("command", "string", ""),
                TIMEOUT,
                ("background?", "boolean", "Leave it running, as for a server, and return its first output"),
            ],
        ),
        tool(
            "run_code",
            "Run code in an interpreter that keeps its state. Returns output, the last expression, and plots as images.",
            &[("code", "string", ""), ("language?", "string", "python (default) or javascript"), TIMEOUT],
        ),
        reading(tool(
            "read",
            "Read a text file or an image, or list a folder. A relative path starts where the first command did.",
            &[PATH, ("line?", "integer", "First line, from 1"), ("lines?", "integer", "Default 2000")],
        )),
        tool("write", "Create or replace a file, and its folders.", &[PATH, ("content", "string", "")]),
        tool(
            "edit",
            "Replace exact text in a file.",
            &[
                PATH,
                ("old", "string", "Must occur once, unless all is set"),
                ("new", "string", ""),
                ("all?", "boolean", ""),
            ],
        ),
        reading(tool(
            "search",
            "Find lines by regular expression, or with only glob, files by name.",
            &[
                ("pattern?", "string", ""),
                ("glob?", "string", "Such as **/*.py"),
                ("path?", "string", "Folder to search"),
            ],
        )),
        tool(
            "preview_url",
            "Get a private link, good for an hour, by which the user opens a port in a browser.",
            &[("port", "integer", "")],
        ),
        tool("snapshot", "Save the sandbox's files before a risky step. Returns a number for restore.", &[]),
        tool(
            "restore",
            "Put the files back as a snapshot has them. Ends all processes.",
            &[("snapshot", "integer", "")],
        ),
        reading(tool(
            "diff",
            "Show the changes in /workspace as a patch. Only the user can bring them out of the sandbox.",
            &[],
        )),
    ]
}

#[cfg(test)]
mod tests {
    #[test]
    fn all_together_take_under_1500_tokens() {
        let text = serde_json::to_string(&super::all()).unwrap() + crate::INSTRUCTIONS;
        let count = tiktoken_rs::o200k_base().unwrap().encode_ordinary(&text).len();
        println!("{count} tokens");
        assert!(count < 1500);
    }
}
