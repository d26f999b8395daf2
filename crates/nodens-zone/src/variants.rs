//! Enums that can be walked, with no second list to keep in step.

/// Declares an enum, and `ALL` with its variants in that order.
macro_rules! enum_with_all {
    ($(#[$attribute:meta])* $visibility:vis enum $name:ident { $($variant:ident,)+ }) => {
        $(#[$attribute])*
        $visibility enum $name {
            $($variant,)+
        }

        impl $name {
            $visibility const ALL: [Self; [$($name::$variant),+].len()] = [$(Self::$variant),+];
        }
    };
}

pub(crate) use enum_with_all;
