//! Adds the budget keys to the tables that have them.

/// Declares a table with the five budget keys after its own, and a method that reads them.
///
/// `#[serde(flatten)]` would lose the keys' places, and let unknown keys pass.
macro_rules! with_budgets {
    ($(#[$attribute:meta])* $visibility:vis struct $name:ident { $($fields:tt)* }) => {
        $(#[$attribute])*
        $visibility struct $name {
            $($fields)*
            /// The most live bytes that may be gained per iteration.
            #[cfg_attr(test, schemars(extend("default" = "0 B")))]
            growth: Option<Located<Bytes>>,
            /// The most bytes that may stay once the check is warm, such as statics and caches.
            live: Option<Located<Bytes>>,
            /// The most bytes that may be live at once in one iteration, above its start.
            peak: Option<Located<Bytes>>,
            /// The most bytes that may be requested in one iteration.
            allocated: Option<Located<Bytes>>,
            /// The most blocks that may be requested in one iteration.
            allocations: Option<Located<BlockCount>>,
        }

        impl $name {
            /// Returns the budgets that the table sets.
            fn budgets(&self, source: &Source) -> $crate::model::budget::Budgets {
                use $crate::model::units::Figure;

                let mut budgets = $crate::model::budget::Budgets::new();
                let sizes = [
                    (Figure::Growth, &self.growth),
                    (Figure::Live, &self.live),
                    (Figure::Peak, &self.peak),
                    (Figure::Allocated, &self.allocated),
                ];
                for (figure, size) in sizes {
                    if let Some(size) = size {
                        budgets.insert(figure, size.budget(size.value.0, source));
                    }
                }
                if let Some(count) = &self.allocations {
                    budgets.insert(Figure::Allocations, count.budget(count.value.0, source));
                }
                budgets
            }
        }
    };
}

pub(super) use with_budgets;
