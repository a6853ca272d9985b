//! Every message is read or refused, and the response to it can be read in turn.
#![no_main]

use protocol::json::{DEFAULT_DEPTH, Document};
use protocol::mcp::{self, Capabilities, Message, header};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Ok(document) = Document::from_bytes(bytes.to_vec(), DEFAULT_DEPTH) else { return };
    let response = match Message::read(document.root()) {
        Ok(Message::Request { id, method, params }) => {
            drop(header::decode(&method));
            assert_eq!(header::decode(&header::encode(&method)).unwrap(), method);
            mcp::response(id.raw(), &params.map(Capabilities::read).unwrap_or_default().to_json())
        }
        Ok(_) => return,
        Err(fault) => fault.respond(None),
    };
    assert!(matches!(Message::read(Document::own(response).unwrap().root()), Ok(Message::Response { .. })));
});
