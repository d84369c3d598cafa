mod narrowing;
mod type_list;
pub use narrowing::Narrowing;
pub use type_list::TypeList;
