//! Signing in by a link or with an operator key, signing out, and choosing a theme and a time zone.
//!
//! Each of these ends in a cookie. A signed-in browser's cookie holds a pass, which stands in for
//! its key or session.
//!
//! A form that is submitted after the sign-in has ended is *unsent*. The page that asks to sign in
//! keeps its values in hidden fields, so that it can be sent again. Nothing of it is stored.

use axum::http::{StatusCode, header};
use secrecy::ExposeSecret;
use tidings_operations::{
    credentials::passes::{LinkState, Passes},
    organizations::Organizations,
};

use super::{
    context::{CUSTOMER_HOME_PATH, Theme},
    form::{SIGN_IN_PATH, zone_named},
    prelude::*,
    site::ConsoleCookie,
};
use crate::problem::Problem;

/// The path of a sign-in link, below the console's root.
pub const LINK_PATH: &str = "/enter";

pub fn routes() -> Routes {
    Routes::new()
        .route("/", get(home))
        .route(CUSTOMER_HOME_PATH, get(customer_home))
        .route(LINK_PATH, get(link_page).post(follow_link))
        .route(SIGN_IN_PATH, get(sign_in_page).post(sign_in))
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

/// Keeps an unsent form while its visitor signs in again.
#[derive(Template)]
#[template(path = "sign_in_again.html")]
struct SignInAgainPage<'a> {
    context: &'a PageContext,
    form: &'a Form,
    /// The path and query to which the form is sent, below the console's root.
    target: &'a str,
}

impl SignInAgainPage<'_> {
    fn is_for_operator(&self) -> bool {
        self.target.starts_with("/operator") || self.form.is_faulty("key")
    }
}

/// Returns the form that this request has submitted, if it has values that are worth keeping.
pub fn unsent_form(context: &PageContext) -> Option<Form> {
    let is_for_a_page = context.path.starts_with("/o/") || context.path.starts_with("/operator/");
    let form = context.submitted.get()?.clone();
    let has_values = form.entries().any(|(_, value)| !value.is_empty());
    (is_for_a_page && has_values).then_some(form)
}

fn ask_to_sign_in_again(context: &PageContext, form: &Form, target: &str) -> Response {
    let template = SignInAgainPage {
        context,
        form,
        target,
    };
    context.show_form("Sign in again", form, template)
}

/// The page for a request that was rejected because the browser is not signed in.
pub fn ask_to_sign_in(context: &PageContext, problem: &Problem) -> Response {
    if let Some(form) = unsent_form(context) {
        return ask_to_sign_in_again(context, &form, &context.here());
    }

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
        return Ok(context.redirect(SIGN_IN_PATH));
    }
    if context.is_operator() {
        return Ok(context.redirect("/operator/overview"));
    }

    let permit = context.within().await?;
    let organization = organizations.summary(permit).await?;
    Ok(context.redirect(&format!("/o/{}", organization.id)))
}

/// Like [`home`], but a visitor who is signed out is sent back to the operator's application.
async fn customer_home(context: PageContext) -> HttpResult<Response> {
    context.signed_in()?;
    Ok(redirect_home(&context))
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
    form: Form,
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
    set_zone(&context, &mut response, form.get("browserZone"));
    Ok(response)
}

async fn sign_in_page(context: PageContext) -> Response {
    let form = context.query.clone().without("key");
    let template = SignInPage {
        context: &context,
        form: &form,
    };
    context.show("Sign in", template)
}

/// Signs in with an operator key. With the parameter `resend`, the body also has an unsent form,
/// which the browser is told to send there again.
async fn sign_in(
    State(passes): State<Arc<Passes>>,
    context: PageContext,
    form: Form,
) -> HttpResult<Response> {
    let resend_target = context.query.all("resend").next();
    match passes.sign_in(&form.as_typed("key")).await {
        Ok(pass) => {
            let mut response = context.redirect(resend_target.unwrap_or(form.get("next")));
            if resend_target.is_some() && response.status().is_redirection() {
                // With this status, the browser repeats the method and the body.
                *response.status_mut() = StatusCode::TEMPORARY_REDIRECT;
            }
            set_cookie(
                &context,
                &mut response,
                ConsoleCookie::Pass,
                pass.expose_secret(),
            );
            set_zone(&context, &mut response, form.get("browserZone"));
            Ok(response)
        }
        Err(error) => {
            // The key is never written into a page.
            let form = form.without("key").with_error(error)?;
            if let Some(target) = resend_target {
                return Ok(ask_to_sign_in_again(&context, &form, target));
            }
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
        SIGN_IN_PATH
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
    set_zone(&context, &mut response, form.get("zone"));
    response
}

fn redirect_home(context: &PageContext) -> Response {
    context.redirect("")
}

/// Sets the theme's cookie, if `form` names a theme.
fn set_theme(context: &PageContext, response: &mut Response, form: &Form) {
    if let Ok(theme) = form.get("theme").parse::<Theme>() {
        set_cookie(context, response, ConsoleCookie::Theme, theme.as_str());
    }
}

/// Sets the time zone's cookie, if `name` is that of a zone.
fn set_zone(context: &PageContext, response: &mut Response, name: &str) {
    if let Some(zone) = zone_named(name)
        && let Some(name) = zone.iana_name()
    {
        set_cookie(context, response, ConsoleCookie::Zone, name);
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
