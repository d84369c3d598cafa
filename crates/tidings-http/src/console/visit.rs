//! Signing in by a link or with an operator key, signing out, and choosing a theme and a time zone.
//!
//! Each of these ends in a cookie. A signed-in browser's cookie holds a pass, which stands in for
//! its key or session.

use axum::http::header;
use jiff::tz::TimeZone;
use secrecy::ExposeSecret;
use tidings_operations::{
    credentials::passes::{LinkState, Passes},
    organizations::Organizations,
};

use super::{context::Theme, prelude::*, site::ConsoleCookie};
use crate::problem::Problem;

/// The path of a sign-in link, below the console's root.
pub const LINK_PATH: &str = "/enter";

pub fn routes() -> Routes {
    Routes::new()
        .route("/", get(home))
        .route(LINK_PATH, get(link_page).post(follow_link))
        .route("/sign-in", get(sign_in_page).post(sign_in))
        .route("/sign-out", post(sign_out))
        .route("/signed-out", get(signed_out_page))
        .route("/preferences", post(save_preferences))
}

/// Asks for an operator key.
#[derive(Template)]
#[template(path = "sign_in.html")]
struct SignInPage<'a> {
    context: &'a PageContext,
    form: &'a Form,
}

/// Asks the browser to follow a sign-in link.
#[derive(Template)]
#[template(path = "enter.html")]
struct LinkPage<'a> {
    context: &'a PageContext,
}

/// Sends a customer back to the operator's application, since a customer has no key to type.
#[derive(Template)]
#[template(path = "signed_out.html")]
struct SignedOutPage<'a> {
    context: &'a PageContext,
    reason: &'a str,
    /// The page to return to after signing in, or empty if there is none.
    next: &'a str,
}

/// The page for a request that was rejected because the browser is not signed in.
pub fn ask_to_sign_in(context: &PageContext, problem: &Problem) -> Response {
    let can_return_here = context.is_read && context.path != LINK_PATH;
    let next = if can_return_here {
        context.here()
    } else {
        String::new()
    };

    if context.path.starts_with("/operator") {
        let form = Form::default().with("next", next);
        return context.show(
            "Sign in",
            SignInPage {
                context,
                form: &form,
            },
        );
    }
    let template = SignedOutPage {
        context,
        reason: &problem.detail,
        next: &next,
    };
    context.show("Signed out", template)
}

/// Redirects the visitor to their own part of the console, or to sign in.
pub async fn home(
    State(organizations): State<Arc<Organizations>>,
    context: PageContext,
) -> HttpResult<Response> {
    if context.caller.is_none() {
        return Ok(context.redirect("/sign-in"));
    }
    if context.is_operator() {
        return Ok(context.redirect("/operator/overview"));
    }

    let permit = context.within().await?;
    let organization = organizations.summary(permit).await?;
    Ok(context.redirect(&format!("/o/{}", organization.id)))
}

/// Shows a page that posts to the link's own URL. Chats and mail scanners fetch links, so fetching
/// one must not spend it.
async fn link_page(
    State(passes): State<Arc<Passes>>,
    context: PageContext,
) -> HttpResult<Response> {
    let token = context.query.get("token");
    match passes.inspect_link(token, context.caller.as_ref()).await? {
        LinkState::Unused => Ok(context.show("Sign in", LinkPage { context: &context })),
        LinkState::UsedHere => {
            let mut response = redirect_home(&context);
            set_theme(&context, &mut response, &context.query);
            Ok(response)
        }
    }
}

async fn follow_link(
    State(passes): State<Arc<Passes>>,
    context: PageContext,
) -> HttpResult<Response> {
    let token = context.query.get("token");
    let new_pass = passes.follow_link(token, context.caller.as_ref()).await?;

    let mut response = redirect_home(&context);
    if let Some(pass) = new_pass {
        set_cookie(
            &context,
            &mut response,
            ConsoleCookie::Pass,
            pass.expose_secret(),
        );
    }
    set_theme(&context, &mut response, &context.query);
    Ok(response)
}

async fn sign_in_page(context: PageContext) -> Response {
    let form = without_key(context.query.clone());
    let template = SignInPage {
        context: &context,
        form: &form,
    };
    context.show("Sign in", template)
}

async fn sign_in(
    State(passes): State<Arc<Passes>>,
    context: PageContext,
    form: Form,
) -> HttpResult<Response> {
    match passes.sign_in(form.get("key")).await {
        Ok(pass) => {
            let mut response = context.redirect(form.get("next"));
            set_cookie(
                &context,
                &mut response,
                ConsoleCookie::Pass,
                pass.expose_secret(),
            );
            Ok(response)
        }
        Err(error) => {
            let form = without_key(form).with_error(error)?;
            let template = SignInPage {
                context: &context,
                form: &form,
            };
            Ok(context.show_form("Sign in", &form, template))
        }
    }
}

async fn sign_out(State(passes): State<Arc<Passes>>, context: PageContext) -> HttpResult<Response> {
    if context.caller.is_some()
        && let Some(pass) = &context.pass
    {
        passes.sign_out(pass).await?;
    }

    let next = if context.is_operator() {
        "/sign-in"
    } else {
        "/signed-out"
    };
    let mut response = context.redirect(next);
    set_cookie(&context, &mut response, ConsoleCookie::Pass, "");
    Ok(response)
}

async fn signed_out_page(context: PageContext) -> Response {
    let template = SignedOutPage {
        context: &context,
        reason: "You have signed out",
        next: "",
    };
    context.show("Signed out", template)
}

/// Stores the theme and the time zone in cookies. A value that is missing or unknown is ignored.
async fn save_preferences(context: PageContext, form: Form) -> Response {
    let mut response = context.redirect(form.get("next"));
    set_theme(&context, &mut response, &form);
    if let Ok(zone) = TimeZone::get(form.get("zone"))
        && let Some(name) = zone.iana_name()
    {
        set_cookie(&context, &mut response, ConsoleCookie::Zone, name);
    }
    response
}

fn redirect_home(context: &PageContext) -> Response {
    context.redirect("")
}

/// Empties the form's key, so that it is never written into a page.
fn without_key(form: Form) -> Form {
    form.with("key", "")
}

/// Sets the theme's cookie, if `form` names a theme.
fn set_theme(context: &PageContext, response: &mut Response, form: &Form) {
    if let Ok(theme) = form.get("theme").parse::<Theme>() {
        set_cookie(context, response, ConsoleCookie::Theme, theme.as_str());
    }
}

/// Sets a cookie, or removes it if `value` is empty.
fn set_cookie(context: &PageContext, response: &mut Response, cookie: ConsoleCookie, value: &str) {
    if let Some(header_value) = context.site.cookie(cookie, value) {
        response
            .headers_mut()
            .append(header::SET_COOKIE, header_value);
    }
}
