//! No document makes the OpenAPI reader panic, hang or run out of memory.
#![no_main]

libfuzzer_sys::fuzz_target!(|text: &str| {
    if let Ok(api) = config::openapi::Api::read("api.yaml", text) {
        for operation in api.operations.values() {
            drop((api.url(), api.endpoint(operation), api.definition(&operation.name)));
        }
    }
});
