//! Stands in for `fleet` in a build without that feature, where nothing is a store.

pub mod query {
    use std::path::Path;

    use anyhow::Result;
    use clap::Args;
    use plumb_model::Source;

    #[derive(Args, Clone, Default)]
    pub struct StoreArguments {}

    #[derive(Args)]
    pub struct BaselineArguments {}

    impl BaselineArguments {
        pub fn applied_to(&self, _: &StoreArguments) -> Option<StoreArguments> {
            None
        }
    }

    pub fn is_store(_: &Path) -> bool {
        false
    }

    impl StoreArguments {
        pub fn is_empty(&self) -> bool {
            true
        }

        pub fn open(&self, _: &Path) -> Result<Option<Box<dyn Source>>> {
            Ok(None)
        }
    }
}
