//! MCP, with the official client.

use crate::harness::*;
use crate::need;

#[test]
fn the_official_client_over_both_transports() {
    need!(clients().is_some(), NO_CLIENTS);
    in_own_namespaces(|| {
        let (stockade, _site) = Site::with_server(E2B_CONFIG);
        stockade.pytest("newest", &["test_mcp.py"], Default::default());
    });
}
